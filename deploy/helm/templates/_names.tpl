{{/* What every object's name starts with. Unlike a release, a Service may not start with a digit or hold a dot. */}}
{{- define "paceline.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- hasPrefix "paceline" $name | ternary $name (print "paceline-" $name) -}}
{{- end -}}

{{/* The `run` label of this release's metrics. */}}
{{- define "paceline.run" -}}{{ .Release.Namespace }}/{{ .Release.Name }}{{- end -}}

{{- define "paceline.secret" -}}{{ .Values.existingSecret | default (include "paceline.name" .) }}{{- end -}}

{{- define "paceline.release" -}}
app.kubernetes.io/name: paceline
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{/* These three take (list $ COMPONENT). */}}
{{- define "paceline.labels" -}}
{{ include "paceline.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "paceline.metadata" -}}
name: {{ include "paceline.name" (first .) }}-{{ last . }}
labels: {{- include "paceline.labels" . | nindent 2 }}
{{- end -}}

{{- define "paceline.image" -}}
{{- $values := (first .).Values -}}
{{- $own := get $values (last .) -}}
{{- $name := printf "paceline-%s:%s" (last .) (empty $own.gpus | ternary "cpu" "cuda") -}}
{{- $own.image | default (list (trimSuffix "/" $values.images.registry) $name | compact | join "/") | quote -}}
{{- end -}}

{{/* A Job's template cannot change, so its name follows its spec, and an upgrade that changes one replaces the Job. */}}
{{- define "paceline.learnerJob" -}}
{{ include "paceline.name" . }}-learner-{{ include "paceline.learnerSpec" . | sha256sum | trunc 8 }}
{{- end -}}
