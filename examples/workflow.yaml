# The model builds a data-analysis pipeline a step at a time, on one or more GPUs. Needs `pip install '.[vllm]'`.
model: Qwen/Qwen2.5-1.5B-Instruct
output_dir: runs/workflow
steps: 100
prompts_per_step: 16
group_size: 8
data:
  train: workflow.csv
  template: >-
    Build a pipeline that gives the {{ statistic }} of {{ measure }} for each {{ by }}, over the rows whose
    {{ column }} is {{ value }}. Some rows have no {{ measure }}. Add one step at a time, then call finalize.
sampling: {max_tokens: 1536}
turns: {max_turns: 8, max_tokens: 256}
reward:
  environment: workflow.py:Pipeline
  process: {failed: -0.05}
optimizer: {lr: 1.0e-6}
