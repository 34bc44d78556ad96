{{/* What the restricted Pod Security Standard asks of a pod, and of a container. */}}
{{- define "paceline.restrictedPod" -}}
enableServiceLinks: false
imagePullSecrets:
  {{- range .Values.images.pullSecrets }}
  - name: {{ quote . }}
  {{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "paceline.restrictedContainer" -}}
imagePullPolicy: {{ .Values.images.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* One service's pod template, given (list $ COMPONENT). */}}
{{- define "paceline.pod" -}}
{{- $ := first . }}
{{- $component := last . }}
{{- $own := get $.Values $component }}
{{- $spec := mergeOverwrite (include "paceline.podSpec" . | fromYaml) (deepCopy $own.podSpec) }}
{{- if eq $component "learner" }}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $terms := append (dig "affinity" "podAntiAffinity" $required list $spec) (include "paceline.afterOldLearner" $ | fromYaml) }}
  {{- $spec = mergeOverwrite $spec (dict "affinity" (dict "podAntiAffinity" (dict $required $terms))) }}
{{- end }}
{{- /* A pod is replaced when what it reads changes, and the reward service reads only its own section. */}}
{{- $read := list $.Values.files (eq $component "reward" | ternary $.Values.config.reward (include "paceline.config" $)) -}}
metadata:
  labels: {{ merge (include "paceline.labels" . | fromYaml) $own.podLabels | toJson }}
  annotations: {{ merge (dict "checksum/config" (toJson $read | sha256sum)) $own.podAnnotations | toJson }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end -}}

{{- define "paceline.podSpec" -}}
{{- $ := first . }}
{{- $component := last . }}
{{- $own := get $.Values $component }}
{{- $storage := include "paceline.storage" . | fromYaml }}
{{- $limits := dict }}
{{- if $own.gpus }}{{ $limits = merge (dict $.Values.gpuResource $own.gpus) $.Values.nccl.rdma }}{{ end -}}
{{ include "paceline.restrictedPod" $ }}
automountServiceAccountToken: false
restartPolicy: {{ eq $component "learner" | ternary "Never" "Always" }}
terminationGracePeriodSeconds: {{ int $own.drainSeconds }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
volumes: {{ toJson $storage.volumes }}
containers:
  - name: {{ $component }}
    image: {{ include "paceline.image" . }}
    {{- include "paceline.restrictedContainer" $ | nindent 4 }}
    command:
      - paceline
      - serve
      - {{ $component }}
      - /etc/paceline/config.yaml
      - --host=0.0.0.0
      - --grpc-port=7000
      - --http-port=8000
      {{- if ne $component "reward" }}
      - --reward={{ include "paceline.name" $ }}-reward:7000
      {{- else if not (dig "reward" "workers" nil $.Values.config) }}
      - reward.workers=$(REQUESTED_CPUS)
      {{- end }}
      {{- if eq $component "learner" }}
      - --node=$(JOB_COMPLETION_INDEX)
      {{- end }}
    workingDir: /tmp
    ports: [{name: grpc, containerPort: 7000}, {name: http, containerPort: 8000}]
    env: {{- include "paceline.env" . | nindent 6 }}
    envFrom:
      {{- range $own.secrets }}
      - secretRef: {name: {{ quote . }}}
      {{- end }}
    resources: {{ merge (deepCopy $own.resources) (dict "limits" $limits) | toJson }}
    volumeMounts: {{ toJson $storage.mounts }}
    {{- /* A learner listens only once all of its nodes have met, and they wait an hour for each other. */}}
    startupProbe: {{- include "paceline.probe" (list $ $component "/healthz" 400) | nindent 6 }}
    livenessProbe: {{- include "paceline.probe" (list $ $component "/healthz" 30) | nindent 6 }}
    readinessProbe: {{- include "paceline.probe" (list $ $component "/readyz" 3) | nindent 6 }}
{{- end -}}

{{/* Takes (list $ COMPONENT PATH FAILURES). */}}
{{- define "paceline.probe" -}}
{{- $values := (first .).Values -}}
periodSeconds: 10
timeoutSeconds: 10
failureThreshold: {{ last . }}
{{- if and (eq (index . 1) "learner") (gt (int $values.learner.nodes) 1) }}
{{- /* All nodes share one template, and only the first has anything to ask. */}}
exec:
  command:
    - python3
    - -c
    - |
      import http.client, os, ssl
      if os.environ["JOB_COMPLETION_INDEX"] == "0":
          {{- if $values.tlsSecret }}
          service = http.client.HTTPSConnection("127.0.0.1", 8000, context=ssl._create_unverified_context())
          {{- else }}
          service = http.client.HTTPConnection("127.0.0.1", 8000)
          {{- end }}
          service.request("GET", "{{ index . 2 }}")
          raise SystemExit(service.getresponse().status != 200)
{{- else }}
httpGet: {path: {{ index . 2 }}, port: http, scheme: {{ empty $values.tlsSecret | ternary "HTTP" "HTTPS" }}}
{{- end }}
{{- end -}}
