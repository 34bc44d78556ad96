# `docker compose up` trains the demo on the CPU. docs/compose.md covers your own run, scaling and GPUs.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  logging: {driver: json-file, options: {max-size: 50m}}

x-paceline: &paceline
  <<: *confined
  pull_policy: never
  # The entry point's first act is to become this clone's owner, who can then read the inputs and owns the results.
  user: "0:0"
  cap_add: [SETGID, SETUID]
  entrypoint: [python3, /compose/enter.py]
  tmpfs: ["/tmp:exec,mode=1777"]

x-service: &service
  <<: *paceline
  restart: on-failure:10
  stop_grace_period: 30s
  depends_on: &prepared
    prepare: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python3, -c, "__import__('urllib.request').request.urlopen('http://127.0.0.1:8000/readyz')"]
    start_period: 30m

# Every service has these, so that a change to one starts them all afresh.
x-run: &run
  PACELINE_CONFIG: ${PACELINE_CONFIG:-config.yaml}
  PACELINE_SETTINGS: ${PACELINE_SETTINGS:-}
  PACELINE_REPLICAS: ${PACELINE_REPLICAS:-1}

x-model: &model
  <<: *run
  HF_TOKEN:
  HF_HUB_OFFLINE:
  HF_HUB_DISABLE_TELEMETRY: "1"

x-mounts:
  - &scripts ./deploy/compose:/compose:ro
  - &project
    type: bind
    source: ${PACELINE_PROJECT:-./paceline/starter}
    target: /project
    read_only: true
    bind: {create_host_path: false}

services:
  prepare:
    <<: *paceline
    image: paceline-learner:cpu
    cap_add: [CHOWN, SETGID, SETUID]
    entrypoint: [python3, /compose/prepare.py]
    command: [cpu]
    environment:
      <<: *model
      PACELINE_PORT: ${PACELINE_PORT:-8000}
      PACELINE_GRAFANA_PORT: ${PACELINE_GRAFANA_PORT:-3000}
      PACELINE_PROMETHEUS_PORT: ${PACELINE_PROMETHEUS_PORT:-9090}
    volumes:
      - *scripts
      - *project
      - ./runs:/work/runs
      - cache:/cache
      - plan:/plan
      - token:/secrets/token
      - redis-secret:/secrets/redis
      - grafana-secret:/secrets/grafana
    networks: [training]

  learner:
    <<: *service
    image: paceline-learner:cpu
    build:
      context: .
      dockerfile: services/learner/Dockerfile
      args:
        BASE: &base ${PACELINE_BASE:-python:3.11.16-slim-bookworm}
        PACKAGES: ${PACELINE_LEARNER_PACKAGES:-}
    command: [learner]
    # Stopped first, with time to save a checkpoint.
    stop_grace_period: 30m
    depends_on:
      <<: *prepared
      redis: {condition: service_started}
      rollout: {condition: service_started}
      reward: {condition: service_started}
    environment:
      <<: *model
      WANDB_API_KEY:
    ports: ["127.0.0.1:${PACELINE_PORT:-8000}:8000"]
    volumes:
      - *scripts
      - *project
      - ./runs:/work/runs
      - cache:/cache
      - plan:/plan
      - token:/secrets/token:ro
      - redis-secret:/secrets/redis:ro
    networks: [training, grading]

  rollout:
    <<: *service
    image: paceline-rollout:cpu
    build:
      context: .
      dockerfile: services/rollout/Dockerfile
      args: {BASE: *base}
    command: [rollout]
    scale: ${PACELINE_REPLICAS:-1}
    environment: *model
    volumes:
      - *scripts
      - *project
      - ./runs:/work/runs:ro
      - cache:/cache
      - plan:/plan:ro
      - token:/secrets/token:ro
      - redis-secret:/secrets/redis:ro
    networks: [training, grading]

  reward:
    <<: *service
    image: paceline-reward:cpu
    build:
      context: .
      dockerfile: services/reward/Dockerfile
      args:
        BASE: *base
        PACKAGES: ${PACELINE_REWARD_PACKAGES:-}
    command: [reward]
    environment: *run
    tmpfs: ["/tmp:exec,mode=1777", "/cache:exec,mode=1777"]
    volumes: [*scripts, *project, "plan:/plan:ro", "token:/secrets/token:ro"]
    networks: [grading]

  redis:
    <<: *confined
    image: redis:7.4.9-bookworm
    user: redis
    command: [redis-server, /secrets/redis/redis.conf]
    restart: on-failure
    attach: false
    depends_on: *prepared
    tmpfs: ["/data:mode=1777"]
    volumes: ["redis-secret:/secrets/redis:ro"]
    networks: [training]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    restart: on-failure
    attach: false
    depends_on: *prepared
    ports: ["127.0.0.1:${PACELINE_PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    networks: [grading, dashboards]

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    restart: on-failure
    attach: false
    depends_on: *prepared
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/paceline.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:${PACELINE_GRAFANA_PORT:-3000}:3000"]
    tmpfs: ["/tmp:mode=1777"]
    volumes:
      - ./deploy/monitoring/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/monitoring/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-secret:/secrets/grafana:ro
      - grafana:/var/lib/grafana
    networks: [dashboards]

networks:
  training:
  grading: {internal: true}
  dashboards:

volumes:
  cache:
  plan:
  token:
  redis-secret:
  grafana-secret:
  prometheus:
  grafana:
