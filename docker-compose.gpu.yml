# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# Each container is offered every card. `prepare` divides them, as `paceline train` would.

x-cuda: &cuda
  shm_size: 16gb
  ulimits: {memlock: -1}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

x-build: &build
  args:
    BASE: ${PACELINE_CUDA_BASE:-vllm/vllm-openai:v0.32.0}

services:
  prepare:
    <<: *cuda
    image: paceline-learner:cuda
    command: [cuda]
    environment:
      # Unless it is set, every card is used.
      CUDA_VISIBLE_DEVICES:
  learner:
    <<: *cuda
    image: paceline-learner:cuda
    build: *build
  rollout:
    <<: *cuda
    image: paceline-rollout:cuda
    build: *build
