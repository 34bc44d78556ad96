{{- define "paceline.fromTrainers" -}}
from:
  - podSelector:
      matchLabels: {{- include "paceline.release" . | nindent 8 }}
      matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [learner, rollout]}]
{{- end -}}

{{- if .Values.networkPolicy.enabled }}
{{- /* NCCL and gloo choose their own ports, and have no authentication: this is all that guards them. */}}
{{- range $component, $port := dict "learner" nil "rollout" nil "reward" 7000 "redis" 6379 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "paceline.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "paceline.labels" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $port }}, Egress{{ end }}]
  ingress:
    - {{- include "paceline.fromTrainers" $ | nindent 6 }}
      {{- with $port }}
      ports: [{port: {{ . }}, protocol: TCP}]
      {{- end }}
    {{- /* A rule with no `from` would admit everyone. */}}
    {{- if and $.Values.networkPolicy.httpFrom (ne $component "redis") }}
    - from: {{ toJson $.Values.networkPolicy.httpFrom }}
      ports: [{port: 8000, protocol: TCP}]
    {{- end }}
  {{- if and (eq $component "reward") $.Values.reward.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml $.Values.reward.egress | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
