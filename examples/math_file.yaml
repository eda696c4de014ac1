# A few CPU-sized steps on a file of math problems, such as GSM8K or MATH:
#   verihub train examples/math_file.yaml envs.my/math-v0.tasks.path=train.jsonl algorithm=dapo
model: HuggingFaceTB/SmolLM2-135M-Instruct
steps: 3

envs:
  my/math-v0:
    domain: math
    tasks: {path: word_problems.jsonl}
    verifier: {name: math, format: last_number}

# So small a model solves few such problems, so DAPO must not wait for a full batch of solved ones.
algorithm: {preset: grpo, max_rounds: 2, on_shortfall: continue}
rollout: {groups: 4, group_size: 8, max_tokens: 96}
optimizer: {lr: 1.0e-5}
eval: {tasks: 16}
