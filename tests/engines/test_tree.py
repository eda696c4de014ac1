import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from verihub.models.kernels.tree import PrefixTree
from verihub.models.kernels.tree_attention import Blockwise, VariableLength, variable_length_works, varlen

runs = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 90)), min_size=1, max_size=5)
sequences = st.lists(runs.map(lambda pairs: tuple(t for t, n in pairs for _ in range(n))), min_size=1, max_size=6)

windows = st.none() | st.integers(1, 150)


def causal_mask(queries, keys, window):
    """The queries are those of the last keys."""
    behind = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    return (behind >= 0) & (behind < (window or keys))


@given(sequences, windows)
def test_tree_attention_is_causal_attention_over_each_sequence(batch, window):
    tree = PrefixTree(batch, torch.device("cpu"))
    assert len(tree.tokens) == len({sequence[: end + 1] for sequence in batch for end in range(len(sequence))})
    query, key, value = torch.randn(3, len(tree.tokens), 2, 4, generator=torch.Generator().manual_seed(0))
    output = tree.attend(None, query, key, value, 0.5, window)
    for sequence, path in zip(batch, tree.paths, strict=True):
        assert tuple(tree.tokens[path].tolist()) == sequence
        own = (states[path].transpose(0, 1) for states in (query, key, value))
        expected = torch.nn.functional.scaled_dot_product_attention(
            *own, causal_mask(len(path), len(path), window), scale=0.5
        )
        torch.testing.assert_close(output[path], expected.transpose(0, 1), atol=1e-5, rtol=0)


def flash_stand_in(
    query, key, value, query_starts, key_starts, most_queries, most_keys, *, scale, window_size, enable_gqa
):
    """As flash attention documents: masks align to the last key, and a window counts the keys before a query's."""
    assert (window_size[1], enable_gqa) == (0, True)
    assert (most_queries, most_keys) == (query_starts.diff().max(), key_starts.diff().max())
    outputs = []
    for (a, b), (c, d) in zip(itertools.pairwise(query_starts), itertools.pairwise(key_starts), strict=True):
        q, k, v = (states.transpose(0, 1) for states in (query[a:b], key[c:d], value[c:d]))
        mask = causal_mask(q.shape[1], k.shape[1], window_size[0] + 1)
        outputs.append(torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True))
    return torch.cat(outputs, 1).transpose(0, 1)


@given(sequences, windows)
def test_variable_length_attention_equals_blockwise(batch, window):
    cpu = torch.device("cpu")
    tree, generator = PrefixTree(batch, cpu), torch.Generator().manual_seed(0)
    states = [torch.randn(len(tree.tokens), heads, 4, generator=generator) for heads in (4, 2, 2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(varlen, "varlen_attn", flash_stand_in)
        output = VariableLength(tree.branches, cpu, window)(*states, 0.5)
    torch.testing.assert_close(
        output, Blockwise(tree.branches, cpu, torch.float32, window)(*states, 0.5), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(
    ("kernel", "works"),
    [(flash_stand_in, True), (lambda query, *_, **__: query, False), (varlen.varlen_attn, False)],
    ids=["right", "wrong", "missing"],
)
def test_flash_attention_is_used_only_after_a_trial(kernel, works, monkeypatch, caplog):
    monkeypatch.setattr(varlen, "varlen_attn", kernel)
    assert variable_length_works.__wrapped__(torch.device("cpu"), torch.float32, (4, 8), (2, 8)) is works
    assert ("block by block" in caplog.text) is not works


def test_a_kernel_that_ignores_windows_is_used_only_without_one(monkeypatch):
    monkeypatch.setattr(varlen, "varlen_attn", lambda *a, **k: flash_stand_in(*a, **k | {"window_size": (-1, 0)}))
    trial = torch.device("cpu"), torch.float32, (4, 8), (2, 8)
    assert [variable_length_works.__wrapped__(*trial, sliding) for sliding in (False, True)] == [True, False]


@pytest.mark.gpu
@pytest.mark.parametrize("sliding", [False, True])
def test_flash_attention_passes_its_trial_on_a_gpu(sliding):
    assert variable_length_works(torch.device("cuda"), torch.bfloat16, (8, 64), (2, 64), sliding)
