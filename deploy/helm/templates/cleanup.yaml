{{- define "paceline.deployments" -}}
{{- range list "rollout" "reward" "redis" }}
- {{ include "paceline.name" $ }}-{{ . }}
{{- end }}
{{- end -}}

{{- define "paceline.cleanupSpec" -}}
backoffLimit: 100000
template:
  metadata:
    labels: {{- include "paceline.labels" (list $ "cleanup") | nindent 6 }}
    # Every upgrade brings the Deployments back, and so needs a new Job to take them away.
    annotations: {revision: {{ quote .Release.Revision }}}
  spec:
    {{- include "paceline.restrictedPod" $ | nindent 4 }}
    serviceAccountName: {{ include "paceline.name" $ }}-cleanup
    restartPolicy: OnFailure
    terminationGracePeriodSeconds: 1
    nodeSelector: {{ toJson .Values.reward.nodeSelector }}
    tolerations: {{ toJson .Values.reward.tolerations }}
    containers:
      - name: cleanup
        image: {{ include "paceline.image" (list $ "reward") }}  # the smallest that has Python
        {{- include "paceline.restrictedContainer" $ | nindent 8 }}
        command:
          - python3
          - -c
          - {{ .Files.Get "files/cleanup.py" | toJson }}
          - {{ include "paceline.learnerJob" $ }}
          - {{ int .Values.cleanup.afterFailureSeconds | quote }}
          {{- include "paceline.deployments" $ | indent 10 }}
        resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {cpu: 200m, memory: 64Mi}}
{{- end -}}

{{- if .Values.cleanup.enabled }}
{{- $it := list $ "cleanup" }}
{{- $name := print (include "paceline.name" $) "-cleanup" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-{{ include "paceline.cleanupSpec" $ | sha256sum | trunc 8 }}
  labels: {{- include "paceline.labels" $it | nindent 4 }}
spec: {{- include "paceline.cleanupSpec" $ | nindent 2 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "paceline.metadata" $it | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "paceline.metadata" $it | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs/status], verbs: [get], resourceNames: [{{ include "paceline.learnerJob" $ }}]}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [delete]
    resourceNames: {{- include "paceline.deployments" $ | indent 6 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "paceline.metadata" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}
