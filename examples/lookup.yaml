# Teaches a small model to call a tool and to read its result, on a CPU. See docs/agents.md.
model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/lookup

steps: 12
prompts_per_step: 4
group_size: 8
max_lag: 0

data:
  train: {path: lookup-train.csv, row_function: "lookup.py:with_example"}
  eval: {path: lookup-test.csv, row_function: "lookup.py:with_example", samples: 4}

sampling: {max_tokens: 80}
turns: {format: tags, max_turns: 2, max_tokens: 16}

reward:
  environment: lookup.py:Directory
  functions: ["lookup.py:right_room"]
  process: {worked: 0.2}

optimizer: {lr: 1.0e-5}
