{{- /* Keeps a new Job's pods Pending while an old Job's are anywhere in the cluster, saving their checkpoint. */}}
{{- define "paceline.afterOldLearner" -}}
topologyKey: kubernetes.io/os
labelSelector:
  matchLabels: {{- include "paceline.labels" (list . "learner") | nindent 4 }}
mismatchLabelKeys: [batch.kubernetes.io/controller-uid]
{{- end -}}

{{- /* When one node ends, the others lose their connections and end too, so each restart fails a pod a node. */}}
{{- define "paceline.learnerSpec" -}}
{{- $nodes := int .Values.learner.nodes -}}
completionMode: Indexed
completions: {{ $nodes }}
parallelism: {{ $nodes }}
backoffLimit: {{ mul $nodes .Values.learner.restarts }}
podFailurePolicy:
  rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
    # 143 is a learner that was told to end and has saved. 1 and 2 have causes that no restart will mend.
    - {action: Ignore, onExitCodes: {containerName: learner, operator: In, values: [143]}}
    - {action: FailJob, onExitCodes: {containerName: learner, operator: In, values: [1, 2]}}
template: {{- include "paceline.pod" (list . "learner") | nindent 2 }}
{{- end -}}

apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "paceline.learnerJob" $ }}
  labels: {{- include "paceline.labels" (list $ "learner") | nindent 4 }}
spec: {{- include "paceline.learnerSpec" $ | nindent 2 }}
---
# The first node's address. The others meet it there before it is ready.
apiVersion: v1
kind: Service
metadata: {{- include "paceline.metadata" (list $ "learner") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "paceline.labels" (list $ "learner") | nindent 4 }}
    batch.kubernetes.io/job-completion-index: "0"
  ports: [{name: http, port: 8000}]

{{- if not .Values.learner.evictable }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "paceline.metadata" (list $ "learner") | nindent 2 }}
spec:
  minAvailable: {{ int .Values.learner.nodes }}
  selector:
    matchLabels: {{- include "paceline.labels" (list $ "learner") | nindent 6 }}
{{- end }}

{{- with .Values.storage.runs }}
{{- if not .claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "paceline.metadata" (list $ "runs") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .accessMode }}]
  resources: {requests: {storage: {{ quote .size }}}}
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
