model: HuggingFaceTB/SmolLM2-135M-Instruct
algorithm: dr_grpo
steps: 3

envs:
  math/arithmetic-v0: {verifier: {format: last_number}}
  puzzle/sequences-v0: {verifier: {format: last_number}}

rollout: {groups: 3, group_size: 8, max_tokens: 16}
optimizer: {lr: 4.0e-5}
eval: {tasks: 16, samples: 2}
