{{- define "paceline.config" -}}
{{- $set := dict "output_dir" (print "/runs/" .Release.Name) }}
{{- if gt (int .Values.learner.nodes) 1 }}
  {{- $_ := set $set "learner" (dict "nodes" .Values.learner.nodes "rendezvous" (print (include "paceline.name" .) "-learner:29500")) }}
{{- end }}
{{- if gt (int .Values.rollout.gpus) 1 }}{{ $_ := set $set "rollout" (dict "tensor_parallel" .Values.rollout.gpus) }}{{ end }}
{{- merge (deepCopy .Values.config) $set | toYaml }}
{{ end -}}

apiVersion: v1
kind: ConfigMap
metadata: {{- include "paceline.metadata" (list $ "config") | nindent 2 }}
data:
  config.yaml: {{- include "paceline.config" $ | toYaml | indent 2 }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}

{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "paceline.secret" $)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "paceline.secret" $ }}
  labels: {{- include "paceline.release" $ | nindent 4 }}
data:
  {{- range list "token" "redis-password" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
