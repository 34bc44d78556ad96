# Gives the reward service a route out, and the variables in ./reward.env, as a judge needs.
# docker compose -f docker-compose.yml -f deploy/compose/reward-online.yml up

services:
  reward:
    env_file: [{path: reward.env, required: false}]
    extra_hosts: ["host.docker.internal:host-gateway"]
    networks: [grading, outside]

networks:
  outside:
