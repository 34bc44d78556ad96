# `run/` is this run as the first release left it, with HERE for this folder's path and without its logs.
# `after_step_3.safetensors` is the model that the same release gave with steps=3.
model: ./model
output_dir: run
steps: 2
prompts_per_step: 2
group_size: 4
max_lag: 0
dtype: float32
data: {train: sums.jsonl}
sampling: {max_tokens: 8}
reward: {functions: ["rewards.py:low_ids"]}
optimizer: {lr: 0.01}
checkpoint: {export: false}
