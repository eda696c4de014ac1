"""The planner's peak memory for a learner, beside a trace of the real learner's live storage.

Run it from the repository's root, as `python -m benchmarks.memory`. It needs no GPU, weights or download, and exits
with 1 if an estimate is over 20% off. With `--deepspeed`, it traces the first of eight ZeRO ranks instead.
"""

import argparse
import logging
import multiprocessing
import sys
import tempfile
import warnings

from tests.shapes import config_folder
from tests.trainer.memory_trace import planned_peak, recipe_for, traced

MOST_ERROR = 0.2
RECOMPUTED = "learner.gradient_checkpointing=true"
TWO_ROWS = "learner.micro_batch_tokens=4608"
"""The plain path shares no prompt, so this is what two sequences fill."""
ZERO = f"learner.backend=deepspeed learner.ranks=8 rollout.groups=16 {RECOMPUTED}"

# Each is a model, overrides, and how many layers to keep of a model whose trace is slow.
CASES = [
    *((model, each, None) for model in ("Qwen2.5-0.5B", "Qwen2.5-1.5B", "Qwen2.5-7B") for each in ("", RECOMPUTED)),
    ("Qwen2.5-1.5B", "lora=true", None),
    ("Qwen2.5-1.5B", f"lora=true {RECOMPUTED}", None),
    ("Qwen2.5-0.5B", "algorithm=ppo", None),
    ("Qwen2.5-0.5B", "algorithm.kl_coef=0.01 algorithm.entropy_coef=0.01", None),
    ("Qwen2.5-0.5B", f"share_prefix=false {TWO_ROWS}", None),
    ("Qwen2.5-0.5B", f"rollout.max_tokens=16384 {RECOMPUTED}", None),
    ("Qwen3-4B", "lora.targets=[q_proj,v_proj]", None),
    ("Phi-3-mini", "", None),
    ("gemma-3-1b", "", None),
    ("gemma-3-1b", "lora=true", None),
    ("gemma-3-4b", RECOMPUTED, None),
    ("Qwen3-30B-A3B", "lora=true", 4),
    ("Qwen3-30B-A3B", f"lora=true {RECOMPUTED}", 4),
    ("DeepSeek-V2-Lite", "lora=true", 4),
    ("gpt-oss-20b", f"lora=true {TWO_ROWS}", 4),
    ("Qwen3.5-9B", f"lora=true {TWO_ROWS}", 4),
]
DEEPSPEED_CASES = [
    ("Qwen2.5-1.5B", "learner.zero_stage=1", 8),
    ("Qwen2.5-1.5B", "learner.zero_stage=2", 8),
    ("Qwen2.5-1.5B", "learner.zero_stage=3", 4),
    ("Qwen2.5-7B", "learner.zero_stage=3", 4),
    ("Qwen3-30B-A3B", "learner.zero_stage=3", 4),
    ("Qwen3-4B", "learner.zero_stage=3 algorithm=ppo algorithm.kl_coef=0.01", 2),
]


def measure(model, overrides, layers):
    with tempfile.TemporaryDirectory() as parent:
        folder = config_folder(model, parent, **({"num_hidden_layers": layers} if layers else {}))
        recipe = recipe_for(folder, *overrides.split())
        return *traced(recipe), planned_peak(recipe)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", type=int, help="the numbers of the cases to run")
    parser.add_argument("--deepspeed", action="store_true")
    args, worst = parser.parse_args(), 0.0
    cases = DEEPSPEED_CASES if args.deepspeed else CASES
    logging.getLogger("verihub").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")  # torch warns whenever a fake tensor's address is read.
    print("    model            layers  traced GB  planned GB   error  stays GB  overrides")
    for number in args.only or range(len(cases)):
        model, overrides, layers = cases[number]
        with multiprocessing.get_context("fork").Pool(1) as process:  # DeepSpeed keeps state from case to case.
            peak, stays, planned = process.apply(measure, (model, f"{ZERO * args.deepspeed} {overrides}", layers))
        worst = max(worst, abs(error := planned / peak - 1))
        sizes = f"{peak / 1e9:10.2f} {planned / 1e9:11.2f} {error:+7.1%} {stays / 1e9:9.2f}"
        print(f"{number:2}  {model:16} {layers or 'all':>6} {sizes}  {overrides}", flush=True)
    sys.exit(worst > MOST_ERROR)


if __name__ == "__main__":
    main()
