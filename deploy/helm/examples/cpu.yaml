# Teaches a small model to add, with no GPU. It also shows how your own code and data reach the services.
config:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  steps: 30
  prompts_per_step: 4
  group_size: 8
  max_lag: 0
  data: {train: sums.csv}
  sampling: {max_tokens: 24}
  reward: {verifier: math, functions: ["rewards.py:brief"], weights: {brief: 0.1}}
  optimizer: {lr: 1.0e-5}
  checkpoint: {every: 10}

files:
  rewards.py: |
    def brief(completions, **_):
        return [1 / (1 + len(str(completion)) / 100) for completion in completions]
  sums.csv: |
    question,answer
    What is 4 + 9?,13
    What is 15 + 12?,27
    What is 20 + 12?,32
    What is 2 + 13?,15
    What is 7 + 11?,18
    What is 4 + 1?,5
    What is 13 + 14?,27
    What is 20 + 10?,30
    What is 12 + 11?,23
    What is 13 + 2?,15
    What is 17 + 14?,31
    What is 10 + 15?,25

storage:
  runs: {size: 10Gi}
