{{- $run := include "paceline.run" $ }}
{{- $labels := merge (include "paceline.release" $ | fromYaml) .Values.monitoring.labels }}
{{- $metadata := dict "name" (include "paceline.name" $) "labels" $labels }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {{- include "paceline.release" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      {{- with .Values.tlsSecret }}
      scheme: https
      tlsConfig: {serverName: paceline, ca: {secret: {name: {{ quote . }}, key: ca.crt}}}
      {{- end }}
      relabelings:
        # Of the learner's nodes, only the first has metrics.
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_label_batch_kubernetes_io_job_completion_index], regex: "0?"}
        - {action: replace, targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
        - {action: replace, targetLabel: run, replacement: {{ quote $run }}}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{- .Files.Get "files/alerts.yml" | replace `run=~".+"` (printf "run=%q" $run) | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
{{- /* Grafana stops updating dashboards that share a uid, a title or a file name. */}}
{{- $dashboard := .Files.Get "files/dashboard.json" | fromJson }}
{{- $dashboard = merge (dict "uid" (sha1sum $run) "title" (print "Paceline " $run)) $dashboard }}
{{- range $dashboard.templating.list }}
  {{- if eq .name "run" }}{{ $_ := set . "current" (dict "text" $run "value" $run) }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "paceline.name" $ }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  paceline-{{ $dashboard.uid }}.json: {{ toJson $dashboard | toJson }}
{{- end }}
