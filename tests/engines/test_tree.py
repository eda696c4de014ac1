import torch
from hypothesis import given
from hypothesis import strategies as st

from verihub.engines.tree import PrefixTree

runs = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 90)), min_size=1, max_size=5)
sequences = st.lists(runs.map(lambda pairs: tuple(t for t, n in pairs for _ in range(n))), min_size=1, max_size=6)


@given(sequences)
def test_tree_attention_is_causal_attention_over_each_sequence(batch):
    tree = PrefixTree(batch, torch.device("cpu"))
    assert len(tree.tokens) == len({sequence[: end + 1] for sequence in batch for end in range(len(sequence))})
    query, key, value = torch.randn(3, len(tree.tokens), 2, 4, generator=torch.Generator().manual_seed(0))
    output = tree.attend(None, query, key, value, 0.5)
    for sequence, path in zip(batch, tree.paths, strict=True):
        assert tuple(tree.tokens[path].tolist()) == sequence
        own = (states[path].transpose(0, 1) for states in (query, key, value))
        expected = torch.nn.functional.scaled_dot_product_attention(*own, is_causal=True, scale=0.5)
        torch.testing.assert_close(output[path], expected.transpose(0, 1), atol=1e-5, rtol=0)
