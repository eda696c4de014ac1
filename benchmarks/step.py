"""Time one GRPO step in verihub and in TRL's GRPOTrainer, on the same prompts, in one run.

The step is SmolLM2-135M in fp32, 4 prompts x 8 replies x 32 tokens, signal in every group, and no KL.
Each trainer runs in a process of its own, takes one step to warm up, and is then timed.
"""

import argparse
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUPS, GROUP_SIZE, MAX_TOKENS, LR = 4, 8, 32, 1e-6

# As long as a typical GSM8K question, for machines without that file.
STAND_INS = [
    "A bakery makes 14 trays of rolls each morning, with 24 rolls on every tray. It sells three quarters of them "
    "before noon and gives 30 of the rest to a shelter. How many rolls does it have left for the afternoon?",
    "Priya saves $18 a week for a bicycle that costs $310. Her uncle gives her $40, and she sells her old scooter "
    "for twice that amount. For how many whole weeks does she have to save before she can buy the bicycle?",
    "A school orders 9 boxes of pencils with 48 pencils in each. Every one of its 12 classes gets 25 pencils, and "
    "the office keeps half of what remains. The rest go to the library. How many pencils does the library get?",
    "On Monday a driver covers 120 miles. On Tuesday she covers 35 miles more than on Monday, and on Wednesday "
    "half as many as on both days together. Her van goes 25 miles on a gallon. How many gallons does she use?",
]


def reward(task, reply):
    """Differs between replies, so that every group has signal, and costs nothing."""
    return zlib.crc32(reply.encode()) / 2**32


def time_verihub(questions, steps, device, folder):
    from verihub.core.runfolder import RunFolder
    from verihub.trainer.recipe import Recipe
    from verihub.trainer.run import train

    tasks = folder / "tasks.jsonl"
    tasks.write_text("".join(json.dumps({"question": question}) + "\n" for question in questions))
    entry = {
        "domain": "math",
        "tasks": {"path": str(tasks), "test_fraction": 0},
        "verifier": {"name": "step:reward", "root": str(Path(__file__).parent)},
    }
    settings = {
        "model": MODEL,
        "device": device,
        "dtype": "float32",
        "steps": steps,
        "envs": {"bench/step-v0": entry},
        "rollout": {"groups": GROUPS, "group_size": GROUP_SIZE, "max_tokens": MAX_TOKENS, "grade_truncated": True},
        "optimizer": {"lr": LR},
        "eval": {"tasks": 0},
    }
    train(Recipe.parse(settings, "benchmark"), folder / "run")
    metrics = list(RunFolder(folder / "run").read("metrics"))
    envs = [step["envs"]["bench/step-v0"] for step in metrics]
    assert all(env["no_signal"] == 0 and env["learned_tokens"] == env["sampled_tokens"] for env in envs)
    return [step["seconds"]["step"] for step in metrics], [env["sampled_tokens"] for env in envs]


def time_trl(questions, steps, device, folder):
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    seconds, tokens = [], []

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            self.started = time.perf_counter()

        def on_step_end(self, *args, **kwargs):
            seconds.append(time.perf_counter() - self.started)

    def rewards(completions, completion_ids, **columns):
        tokens.append(sum(map(len, completion_ids)))
        return [reward(None, completion[0]["content"]) for completion in completions]

    config = GRPOConfig(
        output_dir=str(folder),
        max_steps=steps,
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=GROUP_SIZE,
        gradient_accumulation_steps=GROUPS,
        max_completion_length=MAX_TOKENS,
        learning_rate=LR,
        beta=0.0,
        loss_type="grpo",
        gradient_checkpointing=False,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        use_cpu=device == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    dataset = Dataset.from_list([{"prompt": [{"role": "user", "content": question}]} for question in questions])
    GRPOTrainer(MODEL, reward_funcs=rewards, args=config, train_dataset=dataset, callbacks=[Stopwatch()]).train()
    return seconds, tokens


TRAINERS = {"verihub": time_verihub, "trl": time_trl}


def read_questions(path):
    if path is None or not path.is_file():
        return "stand-ins", STAND_INS
    with path.open() as file:
        return "gsm8k", [json.loads(line)["question"] for line in itertools.islice(file, GROUPS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gsm8k", type=Path, help="GSM8K as JSONL. Without it, stand-ins of the same length are used.")
    parser.add_argument("--steps", type=int, default=3, help="timed steps")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=TRAINERS, help="time one trainer, in this process")
    args = parser.parse_args()
    source, questions = read_questions(args.gsm8k)

    if args.only:
        with tempfile.TemporaryDirectory() as folder:
            seconds, tokens = TRAINERS[args.only](questions, 1 + args.steps, args.device, Path(folder))
        result = {
            "seconds": round(statistics.median(seconds[1:]), 2),
            "each_step": [round(each, 2) for each in seconds[1:]],
            "reply_tokens": round(statistics.mean(tokens[1:])),
            "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
        }
        print(json.dumps(result))
        return

    results = {}
    for name in TRAINERS:
        print(f"timing {name} on {source} prompts...", file=sys.stderr)
        command = [sys.executable, __file__, *sys.argv[1:], "--only", name]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        results[name] = json.loads(output.splitlines()[-1])
    speedup = results["trl"]["seconds"] / results["verihub"]["seconds"]
    print(json.dumps({"speedup": round(speedup, 2), "prompts": source, "device": args.device, **results}))


if __name__ == "__main__":
    main()
