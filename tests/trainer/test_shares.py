"""What each rank is sent of a batch."""

import pickle
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from verihub.trainer.learners.packing import Packer
from verihub.trainer.learners.share import Share
from verihub.trainer.samples import Sample, Targets

tokens = st.lists(st.integers(0, 200_000), min_size=1, max_size=6).map(tuple)


@st.composite
def samples(draw):
    own = draw(tokens)
    row = st.tuples(*[st.floats(-9, 9, width=32)] * len(own))
    targets = st.none() | st.builds(Targets, row) | st.builds(Targets, row, row, row)
    told = draw(st.lists(st.tuples(st.integers(1, len(own)), tokens), max_size=2).map(sorted))
    prompt, env = draw(st.sampled_from([(1,), (1, 2), (3, 4, 5)])), draw(st.sampled_from("ab"))
    return Sample(prompt, own, draw(row), draw(st.floats(-1, 1)), 0.1, env, draw(targets), tuple(told))


@given(st.lists(samples(), max_size=12), st.integers(1, 4), st.booleans())
def test_each_sample_reaches_one_rank_whole_and_the_ranks_make_equally_many_calls(batch, ranks, shares_prefix):
    packed = Packer(20, shares_prefix, {}, never_empty=True).shares(batch, ranks)
    received = [pickle.loads(pickle.dumps(Share(own))).micro_batches() for own in packed]
    assert {len(own) for own in received} == {len(packed[0])} != {0}
    real = [each for own in received for each in own if not each.is_filler]
    by_place = sorted(pair for each in real for pair in zip(each.places, each.samples, strict=True))
    assert by_place == list(enumerate(batch))
    assert all(len({sample.env for sample in each.samples}) == 1 for each in real)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 30)), max_size=30), st.integers(1, 4))
def test_the_ranks_loads_differ_by_at_most_two_micro_batches(shapes, ranks):
    batch = [Sample((g,) * 5, (9 + n,) * length, (), n, 1, "a") for n, (g, length) in enumerate(shapes)]
    shares = [[batch[at] for each in own for at in each.places] for own in Packer(60, True, {}).shares(batch, ranks)]
    loads = [sum(len(s.tokens) - 1 for s in own) + 5 * len({s.prompt for s in own}) for own in shares]
    assert max(loads) - min(loads) <= 2 * 60


def test_with_more_ranks_than_groups_each_has_work_and_only_its_own_is_sent_outside_the_pickle():
    reply = Sample((1,) * 50, (), (-1.0,) * 1000, 1.0, 1.0, "a")
    batch = [replace(reply, prompt=(g,) * 50, tokens=(70_000 + n,) * 1000) for g in range(2) for n in range(16)]
    for own in Packer(99_999, True, {}).shares(batch, 8):
        buffers = []
        outline = pickle.dumps(Share(own), protocol=5, buffer_callback=buffers.append)
        assert sum(len(each.places) for each in own) in (3, 4, 5)
        assert len(outline) < 1000
        assert sum(buffer.raw().nbytes for buffer in buffers) <= 5 * (8 * 1000 + 4 * 50)
