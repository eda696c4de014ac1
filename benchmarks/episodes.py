"""Time one GRPO step of 8-turn tool episodes in verihub and in TRL's tool loop, in one run.

SmolLM2 has never seen a tool, so it first gets Qwen2.5's chat template and a short supervised run. Both trainers then
take that model as it is. The tool answers at random, so a group's episodes part after the first call.
"""

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from step import ENV, LR, figures, stopwatch, train_verihub, trl_config
from workload import GROUP_SIZE, MODEL, in_turns, parser_for, reward

TURNS, WARM_UP = 8, 1
MOST_SAMPLED, MOST_TOKENS = 400, 1024
"""In an episode, which needs about half. verihub limits the sampled tokens, and TRL those after the prompt."""
_random = random.Random(0)


def read_meter(meter: int) -> str:
    """Read a meter, and learn which one comes next.

    Args:
        meter: Its number.
    """
    return f"Meter {meter} shows {_random.randrange(1000)} units. The next is meter {_random.randrange(100, 1000)}."


def question(meter):
    return f"Walk the round of meters, and read each one that you come to. The first is meter {meter}."


def demonstration(turns):
    from transformers.utils import get_json_schema

    meter = _random.randrange(100, 1000)
    messages = [{"role": "user", "content": question(meter)}]
    for _ in range(turns):
        call = {"type": "function", "function": {"name": "read_meter", "arguments": {"meter": meter}}}
        told = read_meter(meter)
        messages += [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": told}]
        meter = int(told.split()[-1].rstrip("."))
    return {"messages": messages[:-1], "tools": [get_json_schema(read_meter)]}


def entry_for(groups, folder):
    tasks = folder / "tasks.jsonl"
    tasks.write_text("".join(json.dumps({"question": question(101 + number)}) + "\n" for number in range(groups)))
    return {
        "domain": "tools",
        "tasks": {"path": str(tasks), "test_fraction": 0},
        "tools": [{"name": "episodes:read_meter", "max_turns": TURNS, "root": str(Path(__file__).parent)}],
        "verifier": {"name": "workload:reward", "root": str(Path(__file__).parent)},
    }


def teach_tools(taught, folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl.chat_template_utils import qwen2_5_chat_template

    import verihub

    AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained(folder / "base")
    AutoTokenizer.from_pretrained(MODEL, chat_template=qwen2_5_chat_template).save_pretrained(folder / "base")
    (given := folder / "given.jsonl").write_text("".join(json.dumps(demonstration(3)) + "\n" for _ in range(100)))
    settings = {
        "model": str(folder / "base"),
        "envs": {ENV: entry_for(1, folder)},
        "algorithm": {"preset": "sft", "given": {"path": str(given)}},
        "rollout": {"groups": 2, "max_tokens": MOST_SAMPLED},
        "optimizer": {"lr": 1e-4},
        "eval": {"tasks": 0},
        "monitor": {"audit": False},
    }
    taught.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(verihub.train(settings, out=folder / "run", steps=24).model_path, taught)


def time_verihub(steps, args, folder):
    from verihub.core.runfolder import RunFolder

    args.max_tokens = MOST_SAMPLED
    metrics = train_verihub(entry_for(args.groups, folder), steps, args, folder)
    tokens, turns = [step["envs"][ENV]["sampled_tokens"] for step in metrics], [[] for _ in metrics]
    for episode in RunFolder(folder / "run").read("episodes"):
        turns[episode["step"] - 1].append(1 + len(episode.get("earlier_turns", ())))
    return [step["seconds"]["step"] for step in metrics], tokens, list(map(statistics.mean, turns))


def time_trl(steps, args, folder):
    from datasets import Dataset
    from trl import GRPOTrainer

    seconds, turns = [], []

    def rewards(completions, **columns):
        turns.append(statistics.mean(sum(each["role"] == "assistant" for each in own) for own in completions))
        return [reward(None, json.dumps(own[-1])) for own in completions]

    settings = {"max_steps": steps, "max_completion_length": MOST_TOKENS, "learning_rate": LR, "loss_type": "grpo"}
    settings |= {"max_tool_calling_iterations": TURNS - 1, "logging_steps": 1}
    replies = args.groups * GROUP_SIZE
    config = trl_config(folder, args.device, args.dtype, replies, args.trl_micro_batch, **settings)
    prompts = [{"prompt": [{"role": "user", "content": question(101 + number)}]} for number in range(args.groups)]
    callbacks = [stopwatch(args.device, seconds)]
    trainer = GRPOTrainer(
        args.model, rewards, config, Dataset.from_list(prompts), callbacks=callbacks, tools=[read_meter]
    )
    trainer.train()
    return seconds, [replies * each["completions/mean_length"] for each in trainer.state.log_history[:steps]], turns


TRAINERS = {"verihub": time_verihub, "trl": time_trl}


def main():
    parser = parser_for(__doc__, [*TRAINERS, "teach"])
    parser.add_argument("--model", default="runs/bench-tool-model", help="it is made if it is not there")
    parser.add_argument("--steps", type=int, default=2, help="timed steps")
    parser.add_argument("--trl-micro-batch", type=int, default=2)
    parser.add_argument("--learner", default="{}", metavar="JSON", help="verihub's learner settings")
    parser.set_defaults(groups=2)
    args = parser.parse_args()

    if args.only:
        with tempfile.TemporaryDirectory() as folder:
            if args.only == "teach":
                teach_tools(Path(args.model), Path(folder))
                return
            timed = TRAINERS[args.only](WARM_UP + args.steps, args, Path(folder))
        seconds, tokens, turns = (each[WARM_UP:] for each in timed)
        print(json.dumps({**figures(seconds, tokens, args.device), "turns": round(statistics.mean(turns), 2)}))
        return

    if not Path(args.model).exists():  # In a process of its own, whose peak of memory no contestant inherits.
        subprocess.run([sys.executable, *sys.argv, "--only", "teach"], check=True, stdout=sys.stderr)
    results = in_turns({name: [sys.executable, *sys.argv, "--only", name] for name in TRAINERS})
    speedup = round(results["trl"]["seconds"] / results["verihub"]["seconds"], 2)
    print(json.dumps({"speedup": speedup, "device": args.device, **results}))


if __name__ == "__main__":
    main()
