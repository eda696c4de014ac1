"""ZeRO-3's collectives do not depend on what a micro-batch holds, so ranks stay in step and prefetching goes on."""

import json
import subprocess
import sys

import pytest

from tests.stack.zero_collectives import CASES, HEAD_SIZE
from tests.support import ROOT


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    file = tmp_path_factory.mktemp("collectives") / "records.json"
    subprocess.run([sys.executable, "-m", "tests.stack.zero_collectives", file], cwd=ROOT, check=True, timeout=600)
    return json.loads(file.read_text())


@pytest.mark.parametrize("case", CASES)
def test_the_head_is_gathered_at_most_once_in_each_direction(records, case):
    for record in records[case]:
        large = [name for name, size in record["collectives"] if "allgather" in name and size >= HEAD_SIZE]
        assert 1 <= len(large) <= 4  # The embedding is as large, and is gathered as often.


@pytest.mark.parametrize("case", CASES)
def test_any_length_and_any_routing_make_the_same_calls(records, case):
    """DeepSpeed records the calls in the first micro-batch, and compares them among the ranks in the second."""
    first, second, *later = records[case]
    assert all(record["prefetches"] and record["calls"] == first["calls"] for record in (second, *later))
    assert all(record["collectives"] == later[0]["collectives"] for record in later)
    if case in ("mixtral", "olmoe"):
        assert len({record["experts"] for record in later}) > 1
