{{/* One service's variables, given (list $ COMPONENT). The reward service runs models' code, and gets the fewest. */}}
{{- define "paceline.env" -}}
{{- $ := first . }}
{{- $component := last . }}
{{- $own := get $.Values $component }}
{{- $plain := dict -}}
- {name: PACELINE_TOKEN, valueFrom: {secretKeyRef: {name: {{ include "paceline.secret" $ | quote }}, key: token}}}
- {name: REQUESTED_CPUS, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}}
{{- if $.Values.tlsSecret }}{{ $_ := set $plain "PACELINE_TLS" "/tls" }}{{ end }}

{{- if ne $component "reward" }}
  {{- with $.Values.hubTokenSecret }}
- {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token}}}
  {{- end }}
  {{- with $.Values.redis.urlSecret }}
- {name: PACELINE_REDIS_URL, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}}
  {{- else }}
- {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: {{ include "paceline.secret" $ | quote }}, key: redis-password}}}
    {{- $url := printf "redis://:$(REDIS_PASSWORD)@%s-redis:6379" (include "paceline.name" $) }}
    {{- /* Redis shows the services' certificate, whose name is not its host's. */}}
    {{- if $.Values.tlsSecret }}
      {{- $url = print "rediss" (trimPrefix "redis" $url) "?ssl_ca_certs=/tls/ca.crt&ssl_check_hostname=false" }}
    {{- end }}
    {{- $_ := set $plain "PACELINE_REDIS_URL" $url }}
  {{- end }}
  {{- if $own.gpus }}
    {{- $plain = mergeOverwrite $plain (dict "NCCL_IB_DISABLE" (empty $.Values.nccl.rdma | ternary 1 0)) $.Values.nccl.env }}
  {{- else }}
    {{- /* Torch would start a thread for each of the node's cores. */}}
    {{- $plain = mergeOverwrite $plain (dict "CUDA_VISIBLE_DEVICES" "" "OMP_NUM_THREADS" "$(REQUESTED_CPUS)") }}
  {{- end }}
{{- end }}
{{- /* vLLM's own processes are all in one pod. */}}
{{- if eq $component "rollout" }}{{ $plain = merge $plain (dict "VLLM_HOST_IP" "127.0.0.1" "GLOO_SOCKET_IFNAME" "lo") }}{{ end }}

{{- /* Numbers go through JSON, as Go would print 8388608 with an exponent. */}}
{{- range $name, $value := mergeOverwrite $plain $own.env }}
- {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}}
{{- end }}
{{- end -}}
