model: HuggingFaceTB/SmolLM2-135M-Instruct
algorithm: dr_grpo
steps: 3

envs:
  math/arithmetic-v0: {verifier: {format: last_number}}
  code/functions-v0: {}

rollout: {groups: 3, group_size: 8, max_tokens: 32}
optimizer: {lr: 5.0e-5}
eval: {tasks: 16, samples: 2}
