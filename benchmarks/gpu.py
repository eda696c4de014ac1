"""Time a GRPO step on one GPU, on random weights of Qwen2.5-1.5B's shape. It downloads nothing.

The peers are a plain transformers loop, and TRL where it is installed. Each contestant has the GPU to itself in turn,
and keeps fp32 weights while it computes in bf16. Random weights never end a reply, so all have the full length.
"""

import argparse
import contextlib
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from workload import apart

from verihub.models.random_model import save_random_model

SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
LEARNER = {"micro_batch_tokens": 6600, "logit_chunk_tokens": 2048}
"""Three groups, which take about the memory that a peer's 16 replies do."""
REHEARSAL = {**SHAPE, "vocab_size": 4096, "hidden_size": 192, "intermediate_size": 256, "num_hidden_layers": 2}


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to step.py.")
    parser.add_argument("--rehearse", action="store_true", help="a tiny shape and step, on the CPU")
    parser.add_argument("--peers", nargs="*", default=["transformers", "trl"])
    parser.add_argument("--peer-micro-batch", type=int, nargs="+", default=[16], help="each peer's best one counts")
    args, others = parser.parse_known_args()
    step = ["--groups", 2, "--max-tokens", 4, "--steps", 1, "--dtype", "bfloat16"]
    if not args.rehearse:
        step = ["--groups", 32, "--max-tokens", 256, "--device", "cuda", "--dtype", "bfloat16"]
        step += ["--learner", json.dumps(LEARNER)]

    with tempfile.TemporaryDirectory() as folder:
        with torch.device("cpu" if args.rehearse else "cuda"):  # A CPU takes half a minute to draw the weights.
            save_random_model(Path(folder), "qwen2", **(REHEARSAL if args.rehearse else SHAPE))
        torch.cuda.empty_cache()
        command = [Path(__file__).with_name("step.py"), "--model", folder, *step, *others, "--only"]
        results = {"verihub": apart(*command, "verihub")}
        for peer in filter(importlib.util.find_spec, args.peers):
            print(json.dumps(results), file=sys.stderr)  # In case a time limit ends the rest.
            tries = []
            for size in args.peer_micro_batch:
                with contextlib.suppress(subprocess.CalledProcessError):  # It has said why, such as lack of memory.
                    tries.append({"micro_batch": size, **apart(*command, peer, "--trl-micro-batch", size)})
            best = min(tries, key=lambda result: result["seconds"], default=None)
            results[peer] = best and {"speedup": round(best["seconds"] / results["verihub"]["seconds"], 2), **best}
    print(json.dumps({"device": "cpu" if args.rehearse else torch.cuda.get_device_name(), **results}))


if __name__ == "__main__":
    main()
