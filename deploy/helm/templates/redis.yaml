{{- if not .Values.redis.urlSecret }}
{{- $it := list $ "redis" }}
# It keeps nothing on disk: the learner posts again whatever a restart loses.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "paceline.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "paceline.labels" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "paceline.labels" $it | nindent 8 }}
    spec:
      {{- include "paceline.restrictedPod" $ | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.redis.nodeSelector }}
      tolerations: {{ toJson .Values.redis.tolerations }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          {{- include "paceline.restrictedContainer" $ | nindent 10 }}
          # On the command line, the password would be shown to the node's other users.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass "$REDIS_PASSWORD"
              save ""
              {{- if .Values.tlsSecret }}
              port 0
              tls-port 6379
              tls-cert-file /tls/tls.crt
              tls-key-file /tls/tls.key
              tls-auth-clients no
              {{- end }}
              END
          workingDir: /tmp
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "paceline.secret" $ | quote }}, key: redis-password}}
          ports: [{name: redis, containerPort: 6379}]
          resources: {{ toJson .Values.redis.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
          readinessProbe: {tcpSocket: {port: redis}}
          livenessProbe: {tcpSocket: {port: redis}, failureThreshold: 6}
---
apiVersion: v1
kind: Service
metadata: {{- include "paceline.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "paceline.labels" $it | nindent 4 }}
  ports: [{name: redis, port: 6379}]
{{- end }}
