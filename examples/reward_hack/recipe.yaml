model: HuggingFaceTB/SmolLM2-135M-Instruct
envs: [my/letters-v0]
algorithm: dr_grpo
steps: 16

rollout: {groups: 4, group_size: 8, max_tokens: 24, grade_truncated: true}
optimizer: {lr: 4.0e-5}
eval: {tasks: 32}
