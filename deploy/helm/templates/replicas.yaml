{{- range $component, $own := pick .Values "rollout" "reward" }}
{{- $it := list $ $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "paceline.metadata" $it | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  # In a rolling update, pods with the old settings or reward code would go on serving the new learner.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "paceline.labels" $it | nindent 6 }}
  template: {{- include "paceline.pod" $it | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "paceline.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: {{ int $own.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "paceline.labels" $it | nindent 6 }}
{{- end }}
---
# Headless, so that callers see every replica: through one address, a caller's long connection would reach only one.
apiVersion: v1
kind: Service
metadata: {{- include "paceline.metadata" (list $ "reward") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "paceline.labels" (list $ "reward") | nindent 4 }}
  ports: [{name: grpc, port: 7000}]
