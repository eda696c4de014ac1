from datasets import load_dataset
from rewards import names_unit, right_number

import verihub

dataset = load_dataset("json", data_files="problems.jsonl", split="train")

verihub.register(
    "my/problems-v0",
    domain="math",
    tasks={"path": dataset, "prompt": "prompt", "layout": "prompt and answer"},
    verifier=[right_number, {"name": names_unit, "weight": 0.25}],
)
recipe = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "envs": ["my/problems-v0"],
    "steps": 4,
    # TRL's batch of 8 x 2 completions is 4 prompts with 4 replies each.
    "rollout": {"groups": 4, "group_size": 4, "max_tokens": 48, "grade_truncated": True},
    "optimizer": {"lr": 1e-5, "schedule": "linear", "betas": [0.9, 0.999]},
    "algorithm": {"normaliser": "token"},
}
run = verihub.train(recipe, out="runs/verihub")

for step in run.metrics:
    means = step["envs"]["my/problems-v0"]
    print(step["step"], means["reward"], means["parts"])
