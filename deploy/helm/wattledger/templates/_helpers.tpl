{{- define "wattledger.name" -}}
{{- (contains "wattledger" .Release.Name) | ternary .Release.Name (printf "%s-wattledger" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{- define "wattledger.labels" -}}
app.kubernetes.io/name: wattledger
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list $ SUFFIX). */}}
{{- define "wattledger.metadata" -}}
{{- $ := first . -}}
name: {{ include "wattledger.name" $ }}{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "wattledger.labels" $ | nindent 2 }}
{{- end -}}

{{/* Helm reads 1 and true as they look, and would print 20270102 as 2.0270102e+07. */}}
{{- define "wattledger.text" -}}
{{- kindIs "string" . | ternary . (toJson .) -}}
{{- end -}}

{{/* A map whose values Kubernetes takes only as text. */}}
{{- define "wattledger.texts" -}}
{{- $texts := dict -}}
{{- range $key, $value := . }}{{ $_ := set $texts $key (include "wattledger.text" $value) }}{{ end -}}
{{- toYaml $texts -}}
{{- end -}}

{{- define "wattledger.env" -}}
{{- range $name, $value := . }}
- {name: {{ quote $name }}, value: {{ include "wattledger.text" $value | quote }}}
{{- end }}
{{- end -}}

{{/* What both programs' containers share. Takes (list $ COMMAND PORT). */}}
{{- define "wattledger.container" -}}
{{- $ := first . -}}
{{- $web := $.Values.web -}}
name: {{ index . 1 }}
image: {{ $.Values.image.tag | default $.Chart.AppVersion | include "wattledger.text" | print $.Values.image.repository ":" | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
args:
  - {{ index . 1 }}
  - --config.file=/etc/wattledger/config.yml
  - --web.listen-address=:{{ index . 2 }}
  {{- if $web.secretName }}
  - --web.config.file=/etc/wattledger-web/web.yml
  {{- end }}
ports:
  - {name: metrics, containerPort: {{ index . 2 }}}
terminationMessagePolicy: FallbackToLogsOnError
{{- range $probe, $settings := dict "startupProbe" (list "ready" 2 90) "readinessProbe" (list "ready" 30 3) "livenessProbe" (list "healthy" 30 3) }}
{{ $probe }}:
  {{- if eq $web.scheme "mtls" }}
  {{- /* The kubelet has no client certificate. */}}
  tcpSocket: {port: metrics}
  {{- else }}
  httpGet: {port: metrics, path: /-/{{ index $settings 0 }}, scheme: {{ upper $web.scheme }}}
  {{- end }}
  periodSeconds: {{ index $settings 1 }}
  failureThreshold: {{ index $settings 2 }}
  timeoutSeconds: 10
{{- end }}
{{- end -}}

{{/*
Kubernetes refuses to shrink a claim, or to grow one whose class cannot, and that would fail the upgrade. So a
claim keeps its size, unless it has the 1Gi of a chart with no ledger and can grow.
*/}}
{{- define "wattledger.storage" -}}
{{- $size := .Values.collector.storage.size -}}
{{- if not $size -}}
{{- with lookup "v1" "PersistentVolumeClaim" .Release.Namespace (print (include "wattledger.name" .) "-collector") -}}
{{- $size = .spec.resources.requests.storage -}}
{{- if and (eq $size "1Gi") (eq .status.phase "Bound") .spec.storageClassName -}}
{{- if (lookup "storage.k8s.io/v1" "StorageClass" "" .spec.storageClassName).allowVolumeExpansion }}{{ $size = "" }}{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $size | default "20Gi" -}}
{{- end -}}

{{- define "wattledger.confined" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "wattledger.mounts" -}}
- {name: state, mountPath: /var/lib/wattledger}
- {name: config, mountPath: /etc/wattledger, readOnly: true}
{{- if .Values.web.secretName }}
- {name: web, mountPath: /etc/wattledger-web, readOnly: true}
{{- end }}
{{- end -}}

{{- define "wattledger.volumes" -}}
- name: config
  configMap: {name: {{ include "wattledger.name" . }}}
{{- with .Values.web.secretName }}
- name: web
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- end -}}
