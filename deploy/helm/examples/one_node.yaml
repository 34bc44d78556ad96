# Qwen2.5-1.5B on GSM8K, on one node of eight GPUs: four train, and four replicas sample a step ahead.
config:
  model: Qwen/Qwen2.5-1.5B-Instruct
  steps: 200
  prompts_per_step: 32
  group_size: 8
  data:
    train: {path: openai/gsm8k, config: main, split: train}
    eval: {path: openai/gsm8k, config: main, split: test, temperature: 0}
    template: "{{ prompt }}\n\nReason step by step, and put the final answer in \\boxed{}."
    max_prompt_tokens: 512
  reward: {verifier: math}

learner:
  gpus: 4
  resources: {requests: {cpu: 16, memory: 64Gi}}
  tolerations: &gpu [{key: nvidia.com/gpu, operator: Exists}]
rollout:
  replicas: 4
  gpus: 1
  resources: {requests: {cpu: 4, memory: 24Gi}}
  tolerations: *gpu
reward:
  resources: {requests: {cpu: 8, memory: 8Gi}}
  tolerations: *gpu
redis:
  tolerations: *gpu
