model: HuggingFaceTB/SmolLM2-135M-Instruct
envs:
  my/products-v0:
    domain: math
    tasks: {path: train.parquet, test_path: test.parquet}
    verifier: {name: "reward:compute_score", format_score: 0.1}
steps: 4
rollout: {groups: 4, group_size: 4, max_tokens: 48, grade_truncated: true}
algorithm:
  updates_per_step: 2
  kl_coef: 0.001
  # From here on, the keys restore verl's defaults.
  normaliser: token
  dual_clip: 3
  importance_cap: null
optimizer: {betas: [0.9, 0.999], weight_decay: 0.01}
eval: {temperature: 0}
