{{- $run := include "paceline.run" $ | printf "{run=%q}" }}
{{- range $component, $own := pick .Values "rollout" "reward" }}
{{- if $own.autoscaling.enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "paceline.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "paceline.name" $ }}-{{ $component }}}
  minReplicaCount: {{ int $own.replicas }}
  maxReplicaCount: {{ int $own.autoscaling.maxReplicas }}
  {{- if eq $component "rollout" }}
  # A replica takes minutes to start and to show in the average, so they come and go one at a time.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp: {stabilizationWindowSeconds: 300, policies: [{type: Pods, value: 1, periodSeconds: 600}]}
        scaleDown: {stabilizationWindowSeconds: 1800, policies: [{type: Pods, value: 1, periodSeconds: 1800}]}
  {{- end }}
  triggers:
    - type: prometheus
      metricType: {{ eq $component "rollout" | ternary "Value" "AverageValue" }}
      metadata:
        serverAddress: {{ quote $.Values.monitoring.prometheusUrl }}
        threshold: {{ quote $own.autoscaling.target }}
        {{- if eq $component "rollout" }}
        query: sum(rate(paceline_learner_wait_seconds_total{{ $run }}[10m]) * (1 - paceline_learner_paused{{ $run }}))
        {{- else }}
        # Seconds spent on requests and tool calls, each second, is the mean number in progress.
        query: >-
          sum(rate(paceline_reward_request_duration_seconds_sum{{ $run }}[5m])
          or rate(paceline_reward_tool_seconds_sum{{ $run }}[5m]))
        {{- end }}
{{- end }}
{{- end }}
