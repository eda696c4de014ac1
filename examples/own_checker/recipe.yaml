model: HuggingFaceTB/SmolLM2-135M-Instruct
envs: [my/dates-v0]
algorithm: dr_grpo
steps: 8

rollout: {groups: 4, group_size: 8, max_tokens: 16}
optimizer: {lr: 3.0e-5}
eval: {tasks: 12}
