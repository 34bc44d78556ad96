# For Compose. On Kubernetes, the chart's PodMonitor gives the same `run` and `component` labels.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [/etc/prometheus/alerts.yml]

scrape_configs:
  - job_name: paceline
    # A service's name resolves to every one of its containers, so replicas are found as they come and go.
    dns_sd_configs:
      - {names: [learner, rollout, reward], type: A, port: 8000, refresh_interval: 5s}
    relabel_configs:
      - {target_label: component, source_labels: [__meta_dns_name]}
      - {target_label: run, replacement: compose}
