"""Run every speed benchmark, and print each ratio beside its peer's figure and the arithmetic floor."""

import argparse
import json
import sys
from pathlib import Path

from workload import apart

HERE = Path(__file__).parent


def row(work, peer, ours, theirs, unit, floor=None):
    """The ratio is how many times better ours is."""
    ratio = ours / theirs if unit == "/s" else theirs / ours
    least = f"{floor['floor_seconds']} s at {floor['gflops']} GFLOP/s" if floor else ""
    return work, f"{ours} {unit}", peer, f"{theirs} {unit}", f"{ratio:.2f}", least


def step(run, args):
    result = run("step.py", *args.prompts, *args.machine, "--trl-micro-batch", *args.trl_micro_batch)
    for size in args.trl_micro_batch:
        ours, theirs, peer = result["verihub"], result[f"trl at {size}"], f"TRL, micro-batch {size}"
        yield row("a step", peer, ours["seconds"], theirs["seconds"], "s", result)
        yield row("its peak memory", peer, ours["peak_gb"], theirs["peak_gb"], "GB")


def long_step(run, args):
    shape = "--groups", 2, "--max-tokens", 256, "--steps", 2, "--trl-micro-batch", args.trl_micro_batch[-1]
    result = run("step.py", *args.prompts, *args.machine, *shape)
    yield from _time_and_memory("a long step", result, result)


def episodes(run, args):
    yield from _time_and_memory("a step of tool episodes", run("episodes.py", *args.machine))


def _time_and_memory(work, result, floor=None):
    ours, theirs = result["verihub"], result["trl"]
    yield row(work, "TRL", ours["seconds"], theirs["seconds"], "s", floor)
    yield row("its peak memory", "TRL", ours["peak_gb"], theirs["peak_gb"], "GB")


def sampling(run, args):
    result = run("sampling.py", *args.prompts, *args.machine, "--vllm-python", args.vllm_python)
    ours = result["verihub"]["seconds"]
    yield row("sampling", "vLLM", ours, result["vllm"]["seconds"], "s", result)
    yield row("sampling", "generate", ours, result["generate"]["seconds"], "s", result)


def learning(run, args):
    result = run("learning.py", *args.machine, "--trl-micro-batch", args.trl_micro_batch[-1])
    short = "".join(f", which {name} never reached" for name, reached in result["reached"].items() if not reached)
    yield row(f"the quickstart to a score{short}", "TRL", result["seconds"]["verihub"], result["seconds"]["trl"], "s")


def verifiers(run, args):
    if not (args.data / "humaneval").is_dir():
        print(f"the verifiers are left out, since {args.data} lacks their data", file=sys.stderr)
        return
    result = run("verifiers.py", args.data, "--rounds", 5)
    for contest, work, peer in [
        ("gsm8k", "math on GSM8K", "math-verify"),
        ("math500", "math on MATH-500", "math-verify"),
        ("humaneval", "code on HumanEval", "evalplus"),
        ("workers", "code with two workers", "one worker"),
    ]:
        yield row(work, peer, result[contest]["verihub_per_second"], result[contest]["peer_per_second"], "/s")


PARTS = {part.__name__: part for part in (step, long_step, episodes, sampling, learning, verifiers)}


def run(script, *arguments):
    result = apart(HERE / script, *arguments)
    print(json.dumps({script: result}), file=sys.stderr)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with gsm8k/, math500/ and humaneval/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--vllm-python", default=sys.executable, help="the command that runs a Python with vLLM")
    parser.add_argument(
        "--trl-micro-batch", type=int, nargs="+", default=[8, 4], help="the step tries each, and the rest take the last"
    )
    args = parser.parse_args()
    args.prompts = "--gsm8k", args.data / "gsm8k/train.jsonl"
    args.machine = "--device", args.device, "--dtype", args.dtype

    print("| work | verihub | peer | its figure | ratio | floor |", "| --- " * 6 + "|", sep="\n")
    for name in args.parts:
        for cells in PARTS[name](run, args):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
