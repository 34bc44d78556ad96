apiVersion: v2
name: paceline
description: One GRPO training run, with its learner, rollout replicas, reward service and Redis
version: 0.1.0
kubeVersion: ">=1.31.0-0"
