# The settings of this Paceline run, as of its last start.
model: HERE/model
revision:
tokenizer:
chat_template:
dtype: float32
output_dir: HERE/run
seed: 0
steps: 2
prompts_per_step: 2
group_size: 4
max_lag: 0
data:
  train:
  - path: HERE/sums.jsonl
    config:
    split:
    revision:
    gym:
    gym_options: {}
    limit:
    prompt_column:
    answer_column:
    row_function:
    data_source:
    system_prompt:
    template:
    weight:
    count:
  eval: []
  system_prompt:
  template:
  chat_template_kwargs: {}
  raw_text: false
  max_prompt_tokens: 2048
sampling:
  max_tokens: 8
  temperature: 1.0
  top_p: 1.0
  top_k: 0
  stop: []
reward:
  verifier:
  functions:
  - HERE/rewards.py:low_ids
  weights: {}
  format:
  soft_length:
  cut_off_reward:
  clamp:
  time_limit: 5.0
  function_timeout: 120.0
  workers:
  sandbox:
    time_limit: 10.0
    memory_mb: 1024
    packages:
    - numpy
    - scipy
    - sympy
    - mpmath
    - sortedcontainers
  judge:
algorithm:
  preset: dr_grpo
  baseline: mean
  scale_by_std: false
  advantage_clamp:
  ratio: token
  surrogate: ppo
  clip_low: 0.2
  clip_high: 0.2
  reduction: constant
  kl_coef: 0.0
  kl_estimator: k3
  reference:
  reference_refresh:
  reference_offload: false
  correction: truncate
  correction_cap: 2.0
  correction_floor: 0.5
  epochs: 1
  mini_batches: 1
  cut_off: keep
  flat_groups: skip
  max_attempts: 4
optimizer:
  lr: 0.01
  betas:
  - 0.9
  - 0.999
  eps: 1e-08
  weight_decay: 0.0
  max_grad_norm: 1.0
  schedule: constant
  warmup_steps: 0
lora:
checkpoint:
  every: 50
  keep: 2
  keep_every:
  export: false
  command: []
hub:
eval:
  every:
  samples: 1
records:
  episodes: 0.25
  tensorboard: false
  wandb:
learner:
  ranks:
  nodes: 1
  rendezvous:
  zero_stage:
  offload_optimizer:
  offload_while_sampling:
  activation_checkpointing:
  token_budget:
  profile_step:
  deepspeed: {}
rollout:
  engine:
  device:
  replicas:
  tensor_parallel:
  sleep:
  gpu_share:
  max_episodes:
  vllm: {}
redis: {}
