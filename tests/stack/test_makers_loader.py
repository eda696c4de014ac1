"""What a sync sends, against the loader of the vLLM wheel that users install."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stack.families import FAMILIES

WHEEL = Path(sys.prefix, "makers")
STORED = ["gpt_oss:mxfp4", "qwen3_moe:fused", "qwen3_5_moe:fused"]
CASES = [case + adapter for case in (*FAMILIES, *STORED) for adapter in ("", "+lora")]
# vLLM runs these two through transformers' classes, which it alters, so each can be built once in a process.
CASES = [case for case in CASES if case not in ("olmo2+lora", "gpt_neox+lora")]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, path = tmp_path_factory.mktemp("loader"), os.pathsep.join(map(str, [WHEEL, Path(__file__).parents[2]]))
    environment = os.environ | {"PYTHONPATH": path, "VLLM_TARGET_DEVICE": "cpu"}
    subprocess.run([sys.executable, "-m", "tests.stack.makers_loader", *CASES], cwd=folder, env=environment, check=True)
    found = json.loads((folder / "report.json").read_text())
    assert Path(found["wheel"]).is_relative_to(WHEEL)
    return found


@pytest.mark.parametrize("case", CASES)
def test_every_weight_arrives_and_leaving_any_out_is_noticed(report, case):
    assert isinstance(report[case], dict), report[case]
    assert report[case].pop("sent") >= 15
    assert report[case] == {"missing": [], "different": [], "unmissed": []}
