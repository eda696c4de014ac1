# The same run as train.py, for `verihub train recipe.yaml`.
model: HuggingFaceTB/SmolLM2-135M-Instruct
envs:
  my/problems-v0:
    domain: math
    tasks: {path: problems.jsonl, prompt: prompt, layout: prompt and answer}
    verifier:
      - rewards:right_number
      - {name: "rewards:names_unit", weight: 0.25}
steps: 4
rollout: {groups: 4, group_size: 4, max_tokens: 48, grade_truncated: true}
optimizer: {lr: 1.0e-5, schedule: linear, betas: [0.9, 0.999]}
algorithm: {normaliser: token}
