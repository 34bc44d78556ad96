# Grade-school maths with a Python interpreter, on one or more GPUs. Needs `pip install '.[vllm]'`.
model: Qwen/Qwen2.5-1.5B-Instruct
output_dir: runs/math_tool
steps: 200
prompts_per_step: 32
group_size: 8
data:
  train: {path: openai/gsm8k, config: main, split: train}
  system_prompt: Use the python tool for any calculation. End with the final answer in \boxed{}.
  max_prompt_tokens: 768
sampling: {max_tokens: 2048}  # the whole episode
turns: {max_turns: 5, max_tokens: 512, max_result_characters: 500}
reward:
  verifier: math              # reads the last turn only
  tools: [python]
  process: {failed: -0.05}
optimizer: {lr: 1.0e-6}
