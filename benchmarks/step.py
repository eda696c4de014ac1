"""Time one GRPO step in verihub and in TRL's GRPOTrainer, on the same prompts, in one run.

The step is SmolLM2-135M, by default in fp32 on 4 prompts x 8 replies x 32 tokens, with signal in every group and no KL.
Each trainer has a process of its own. They take steps in turn, of which the first two are not timed.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from workload import GROUP_SIZE, MODEL, end_turn, floor, in_turns, now, parser_for, peak_gb, read_questions, reward

ENV, LR = "bench/step-v0", 1e-6
WARM_UP = 2
"""Memory stops growing in the second step, the first that starts with the optimiser's state."""


def time_verihub(questions, steps, args, folder):
    tasks = folder / "tasks.jsonl"
    tasks.write_text("".join(json.dumps({"question": question}) + "\n" for question in questions))
    entry = {
        "domain": "math",
        "tasks": {"path": str(tasks), "test_fraction": 0},
        "verifier": {"name": "workload:reward", "root": str(Path(__file__).parent)},
    }
    metrics = train_verihub(entry, steps, args, folder)
    return [step["seconds"]["step"] for step in metrics], [step["envs"][ENV]["sampled_tokens"] for step in metrics]


def train_verihub(entry, steps, args, folder):
    """Returns each step's metrics."""
    from verihub.core.runfolder import RunFolder
    from verihub.trainer.callback import Callback
    from verihub.trainer.config.recipe import Recipe
    from verihub.trainer.run import Savings, train

    class TakingTurns(Callback):
        def stepped(self, metrics):
            end_turn()

    rollout = {"groups": args.groups, "group_size": GROUP_SIZE, "max_tokens": args.max_tokens, "grade_truncated": True}
    rollout["max_prompt_tokens"] = 4000
    settings = {
        "model": args.model,
        "device": args.device,
        "dtype": args.dtype,
        "steps": steps,
        "envs": {ENV: entry},
        "rollout": rollout,
        "learner": json.loads(args.learner),
        "optimizer": {"lr": LR},
        "eval": {"tasks": 0},
        "monitor": {"audit": False},
    }
    savings = Savings(keeps_weights=args.device == "cpu")  # On a CPU, the export counts in the peak of memory.
    train(Recipe.parse(settings, "benchmark"), folder / "run", callback=TakingTurns(), savings=savings)
    metrics = list(RunFolder(folder / "run").read("metrics"))
    envs = [step["envs"][ENV] for step in metrics]
    assert all(env["no_signal"] == 0 and env["learned_tokens"] == env["sampled_tokens"] for env in envs)
    print("verihub's last step:", metrics[-1]["seconds"], "gap:", metrics[-1]["logprob_gap"], file=sys.stderr)
    return metrics


def trl_config(folder, device, dtype, replies, micro_batch, **settings):
    """TRL at its fastest: it does not recompute layers, and saves and logs nothing."""
    from trl import GRPOConfig

    return GRPOConfig(
        output_dir=str(folder),
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=replies // micro_batch,
        beta=0.0,
        gradient_checkpointing=False,
        bf16=dtype == "bfloat16",
        model_init_kwargs={"dtype": "float32"},
        use_cpu=device == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )


def stopwatch(device, seconds):
    from transformers import TrainerCallback

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            self.started = now(device)

        def on_step_end(self, *args, **kwargs):
            seconds.append(now(device) - self.started)
            end_turn()

    return Stopwatch()


def time_trl(questions, steps, args, folder):
    from datasets import Dataset
    from trl import GRPOTrainer

    seconds, tokens = [], []

    def rewards(completions, completion_ids, **columns):
        tokens.append(sum(map(len, completion_ids)))
        return [reward(None, completion[0]["content"]) for completion in completions]

    settings = {"max_steps": steps, "max_completion_length": args.max_tokens, "learning_rate": LR, "loss_type": "grpo"}
    config = trl_config(folder, args.device, args.dtype, args.groups * GROUP_SIZE, args.trl_micro_batch[0], **settings)
    dataset = Dataset.from_list([{"prompt": [{"role": "user", "content": question}]} for question in questions])
    GRPOTrainer(args.model, rewards, config, dataset, callbacks=[stopwatch(args.device, seconds)]).train()
    return seconds, tokens


def time_transformers(questions, steps, args, folder):
    """The plain loop: `generate`, then padded micro-batches through the model's own forward pass."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32").to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), LR, fused=True)
    chats = [[{"role": "user", "content": question}] for question in questions for _ in range(GROUP_SIZE)]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    prompts, length, seconds = prompts.to(args.device), args.max_tokens, []
    autocast = torch.autocast(args.device, torch.bfloat16, args.dtype == "bfloat16")
    for _ in range(steps):
        started = now(args.device)
        with autocast:
            rows = model.generate(**prompts, do_sample=True, top_k=0, min_new_tokens=length, max_new_tokens=length)
        rewards = torch.tensor([reward(None, text) for text in tokenizer.batch_decode(rows[:, -length:])])
        rewards = rewards.view(-1, GROUP_SIZE).to(args.device)
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / rewards.std(1, keepdim=True)).view(-1, 1)
        masks = torch.nn.functional.pad(prompts["attention_mask"], (0, length), value=1)
        parts = (each.split(args.trl_micro_batch[0]) for each in (rows, masks, advantages))
        for part, mask, advantage in zip(*parts, strict=True):
            with autocast:
                logits = model(part[:, :-1], mask[:, :-1], logits_to_keep=length, use_cache=False).logits
            logprobs = logits.float().log_softmax(-1).gather(-1, part[:, -length:, None]).squeeze(-1)
            (-(advantage * logprobs).sum() / (len(rows) * length)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(now(args.device) - started)
    return seconds, [len(chats) * length] * steps


def figures(seconds, tokens, device):
    return {
        "seconds": round(statistics.median(seconds), 2),
        "each_step": [round(each, 2) for each in seconds],
        "reply_tokens": round(statistics.mean(tokens)),
        "peak_gb": peak_gb(device),
    }


TRAINERS = {"verihub": time_verihub, "trl": time_trl, "transformers": time_transformers}


def main():
    parser = parser_for(__doc__, TRAINERS)
    parser.add_argument("--model", default=MODEL, help="with --only")
    parser.add_argument("--steps", type=int, default=3, help="timed steps")
    parser.add_argument("--trl-micro-batch", type=int, nargs="+", default=[GROUP_SIZE], help="each is a contestant")
    parser.add_argument("--learner", default="{}", metavar="JSON", help="verihub's learner settings")
    args = parser.parse_args()
    source, questions = read_questions(args)

    if args.only:
        with tempfile.TemporaryDirectory() as folder:
            timed = TRAINERS[args.only](questions, WARM_UP + args.steps, args, Path(folder))
        print(json.dumps(figures(*(each[WARM_UP:] for each in timed), args.device)))
        return

    command = [sys.executable, *sys.argv, "--only"]
    peers = {f"trl at {size}": [*command, "trl", "--trl-micro-batch", str(size)] for size in args.trl_micro_batch}
    results = in_turns({"verihub": [*command, "verihub"], **peers})
    results["trl"] = min((results[name] for name in peers), key=lambda result: result["seconds"])
    speedup = round(results["trl"]["seconds"] / results["verihub"]["seconds"], 2)
    least = floor(args, questions, results["verihub"]["reply_tokens"], passes=4)
    print(json.dumps({"speedup": speedup, "prompts": source, "device": args.device, **least, **results}))


if __name__ == "__main__":
    main()
