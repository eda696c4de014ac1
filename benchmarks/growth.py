"""Check that time and memory grow no faster than the work, at ten times the tasks, steps, reply length and turns.

Most use a tiny model, since a real one's arithmetic would hide whatever grows in the rest of the trainer.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from step import ENV, train_verihub
from workload import MODEL, add_machine, apart, peak_gb

HERE = Path(__file__).parent
NOISE = 1.15


def go_on(task, replies):
    return "Go on."


def entry_of(tasks, folder, **more):
    with (folder / "tasks.jsonl").open("w") as file:
        file.writelines(json.dumps({"question": f"What is {number} + 7?"}) + "\n" for number in range(tasks))
    verifier = {"name": "workload:reward", "root": str(HERE)}
    return {"domain": "math", "tasks": {"path": str(folder / "tasks.jsonl")}, "verifier": verifier, **more}


def tiny_model(folder, *architecture, **changes):
    sys.path.append(str(HERE.parent))
    from tests.models import save_tiny_model

    return str(save_tiny_model(folder / "model", *architecture, **changes))


def end_turns_at(tokens):
    from verihub.engines.replies import GrowingReply
    from verihub.models.tokenizer import Tokenizer

    ends = frozenset(tokens)
    GrowingReply._ends_in_stop_string = lambda _: False
    Tokenizer.end_tokens = property(lambda _: ends, lambda *_: None)


def train_tiny(tasks, steps, args, folder):
    from verihub.trainer.config.recipe import Recipe
    from verihub.trainer.run import train

    settings = {
        "model": tiny_model(folder),
        "device": args.device,
        "dtype": args.dtype,
        "steps": steps,
        "envs": {"bench/growth-v0": entry_of(tasks, folder)},
        "rollout": {"groups": 4, "max_tokens": 8, "grade_truncated": True},
        "eval": {"tasks": 8},
        "monitor": {"audit": False},
    }
    started = time.perf_counter()
    train(Recipe.parse(settings, "benchmark"), folder / "run")
    return {"seconds": round(time.perf_counter() - started, 2), "peak_gb": peak_gb(args.device)}


def second_step(entry, args, folder, **shape):
    *_, last = train_verihub(entry, 2, argparse.Namespace(**vars(args) | shape, learner="{}"), folder)
    tokens = last["envs"][ENV]["sampled_tokens"]
    return {"seconds": round(last["seconds"]["step"], 2), "peak_gb": peak_gb(args.device), "tokens": tokens}


def train_to_the_limit(length, args, folder):
    end_turns_at(())
    return second_step(entry_of(100, folder), args, folder, model=MODEL, groups=1, max_tokens=length)


def train_in_turns(turns, args, folder, model=MODEL, groups=1):
    end_turns_at(range(1, 50_000, 4))  # So that a turn is a few tokens.
    entry = entry_of(100, folder, interaction={"name": "growth:go_on", "root": str(HERE), "max_turns": turns})
    return second_step(entry, args, folder, model=model, groups=groups, max_tokens=50 * turns)


def train_tiny_in_turns(turns, args, folder):
    """With a sliding window, since attention over all that came before would be most of a tiny model's work."""
    shape = {"sliding_window": 64, "max_position_embeddings": 8192, "num_key_value_heads": 4}
    return train_in_turns(turns, args, folder, tiny_model(folder, "mistral", **shape), groups=4)


KINDS = {
    "tasks": (100_000, lambda size, *others: train_tiny(size, 2, *others)),
    "steps": (100, lambda size, *others: train_tiny(1000, size, *others)),
    "reply_length": (32, train_to_the_limit),
    "turns": (4, train_in_turns),
    "tiny_turns": (8, train_tiny_in_turns),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, help="with --only")
    add_machine(parser, KINDS)
    args = parser.parse_args()
    if args.only:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({"work": args.size, **KINDS[args.only][1](args.size, args, Path(folder))}))
        return

    pairs = {
        name: [apart(*sys.argv, "--only", name, "--size", size) for size in (small, 10 * small)]
        for name, (small, _) in KINDS.items()
    }
    times = {name: {key: round(large[key] / small[key], 2) for key in small} for name, (small, large) in pairs.items()}
    passed = all(max(each["seconds"], each["peak_gb"]) <= NOISE * each["work"] for each in times.values())
    passed &= times["reply_length"]["tokens"] == times["reply_length"]["work"]  # Or some replies ended early.
    print(json.dumps({"passed": passed, "times": times, "runs": pairs}))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
