# GRLO (arXiv 2605.15464), for eight 80 GB GPUs. docs/papers.md says what it needs, and where it differs.
model: Qwen/Qwen3-4B-Base
algorithm: {preset: ppo, updates_per_step: 4, critic_lr: 1.0e-5}

# For the short math stage as well, add steps=85.
steps: 75
stages:
  - {steps: 75, envs: [open/grlo-v0]}
  - {steps: 10, envs: [math/math-v0]}

envs:
  open/grlo-v0:
    domain: open
    tasks: {path: train.jsonl, test_fraction: 0.02} # From github.com/SJY8460/GRLO, or prompts of your own.
    verifier: {name: reward_model, model: Skywork/Skywork-Reward-V2-Llama-3.1-8B} # It shares the first GPU.
  math/math-v0: {}
  math/math500-v0: {}
  choice/gpqa-v0: {}
  code/humaneval-v0: {}
  code/mbpp-v0: {}
  open/alpaca-eval-v0: {verifier: {judge: {model: gpt-4.1, base_url: https://api.openai.com/v1}}}

mixture: {reward_scale: none} # Its stages never mix.
rollout: {groups: 1024, group_size: 1, max_prompt_tokens: 1024, max_tokens: 3072, grade_truncated: true}
optimizer: {lr: 1.0e-6}
eval: {tasks: 805, every: 0}
checkpoint: {every: 15}
engine: {backend: vllm, replicas: 8, colocate: true}
learner: {backend: deepspeed, ranks: 8, zero_stage: 3, micro_batch_tokens: 8192, gradient_checkpointing: true}
