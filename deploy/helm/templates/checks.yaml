{{- /* Mistakes that span several values, which the schema cannot put into words. */}}
{{- with .Values }}
{{- $config := .config }}
{{- $scales := or .rollout.autoscaling.enabled .reward.autoscaling.enabled }}
{{- $mistakes := dict
  "the release's name is too long for its pods' host names: keep it to 33 characters"
    (gt (len (include "paceline.name" $)) 42)
  "config.output_dir must be a folder under /runs/, as nothing else outlives a pod"
    (not (clean ($config.output_dir | default "/runs/any") | hasPrefix "/runs/"))
  "config.learner.nodes and config.learner.rendezvous are the chart's to set: use learner.nodes"
    (or (dig "learner" "nodes" nil $config) (dig "learner" "rendezvous" nil $config))
  "config.rollout.replicas and config.rollout.tensor_parallel are the chart's to set: use rollout.replicas and rollout.gpus"
    (or (dig "rollout" "replicas" nil $config) (dig "rollout" "tensor_parallel" nil $config))
  "config.redis.url would put its password in a ConfigMap: keep it in a Secret, and name that in redis.urlSecret"
    (dig "redis" "url" nil $config)
  "files cannot hold a config.yaml: the run's settings go under config"
    (hasKey .files "config.yaml")
  "files holds more than a ConfigMap's 1 MiB: put large ones on the volume that storage.data.claim names"
    (gt (len (values .files | join "")) 1000000)
  "all of the learner's nodes mount /runs: set storage.runs.accessMode to ReadWriteMany, or give storage.runs.claim"
    (and (gt (int .learner.nodes) 1) (not .storage.runs.claim) (ne .storage.runs.accessMode "ReadWriteMany"))
  "config.reward.judge needs a way out of the reward service: allow its address in reward.egress"
    (and (dig "reward" "judge" nil $config) .networkPolicy.enabled (not .reward.egress))
  "autoscaling needs monitoring.prometheusUrl, at which KEDA asks for the load"
    (and $scales (not .monitoring.prometheusUrl))
  "rollout.autoscaling needs config.max_lag above 0: on-policy, the learner waits however many replicas there are"
    (and .rollout.autoscaling.enabled (eq (toString $config.max_lag) "0"))
}}
{{- range $name, $own := pick . "rollout" "reward" }}
  {{- $_ := set $mistakes (printf "%s.autoscaling.maxReplicas is below %s.replicas" $name $name)
    (and $own.autoscaling.enabled (lt (int $own.autoscaling.maxReplicas) (int $own.replicas))) }}
{{- end }}
{{- range $name, $own := pick . "learner" "rollout" }}
  {{- $_ := set $mistakes (printf "ask for GPUs with %s.gpus, not in %s.resources: it also picks the image" $name $name)
    (dig "limits" $.Values.gpuResource nil $own.resources) }}
{{- end }}
{{- range $message, $made := $mistakes }}{{ if $made }}{{ fail $message }}{{ end }}{{ end }}
{{- end }}
