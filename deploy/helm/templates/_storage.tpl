{{/* One service's `volumes` and `mounts`, given (list $ COMPONENT). */}}
{{- define "paceline.storage" -}}
{{- $ := first . }}
{{- $component := last . }}
{{- $storage := $.Values.storage }}
{{- $claimed := dict }}
{{- if $storage.data.claim }}{{ $_ := set $claimed "data" $storage.data }}{{ end }}
{{- if and $storage.cache.claim (ne $component "reward") }}{{ $_ := set $claimed "cache" $storage.cache }}{{ end }}
{{- if eq $component "learner" }}
  {{- $_ := set $claimed "runs" (merge (deepCopy $storage.runs) (dict "claim" (print (include "paceline.name" $) "-runs"))) }}
{{- end }}
{{- /* A claim is one volume however often it is mounted: a pod that lists it twice may never start. */}}
{{- $readOnly := dict }}
{{- range $folder, $source := $claimed }}
  {{- $_ := set $readOnly $source.claim (and (eq $folder "data") (dig $source.claim true $readOnly)) }}
{{- end }}
{{- $shared := (get $.Values $component).sharedMemory -}}
volumes:
  - {name: config, configMap: {name: {{ include "paceline.name" $ }}-config}}
  - {name: tmp, emptyDir: {}}
  {{- if not $claimed.cache }}
  - {name: cache, emptyDir: {}}
  {{- end }}
  {{- with $shared }}
  - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ quote . }}}}
  {{- end }}
  {{- with $.Values.tlsSecret }}
  - {name: tls, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- range $claim, $only := $readOnly }}
  - {name: claim-{{ sha256sum $claim | trunc 8 }}, persistentVolumeClaim: {claimName: {{ quote $claim }}, readOnly: {{ $only }}}}
  {{- end }}
mounts:
  - {name: config, mountPath: /etc/paceline, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if not $claimed.cache }}
  - {name: cache, mountPath: /cache}
  {{- end }}
  {{- if $shared }}
  - {name: shm, mountPath: /dev/shm}
  {{- end }}
  {{- if $.Values.tlsSecret }}
  - {name: tls, mountPath: /tls, readOnly: true}
  {{- end }}
  {{- range $folder, $source := $claimed }}
  - name: claim-{{ sha256sum $source.claim | trunc 8 }}
    mountPath: /{{ $folder }}
    subPath: {{ quote $source.subPath }}
    readOnly: {{ eq $folder "data" }}
  {{- end }}
{{- end -}}
