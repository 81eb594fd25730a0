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

{{/* The name of the Secret with the two passwords, if they are in use. */}}
{{- define "wattledger.passwordSecret" -}}
{{- $web := .Values.web -}}
{{- if $web.passwordSecret -}}
{{- $web.passwordSecret -}}
{{- else if or (eq $web.auth "password") (and .Values.monitoring.podMonitor (not $web.auth) (not $web.secretName)) -}}
{{- include "wattledger.name" . }}-passwords
{{- end -}}
{{- end -}}

{{/* Where a browser finds the collector: at its Ingress, or through a port-forward. */}}
{{- define "wattledger.address" -}}
{{- with .Values.collector.ingress -}}
{{- if .host }}http{{ if .tlsSecretName }}s{{ end }}://{{ .host }}{{ else }}http://127.0.0.1:9878{{ end -}}
{{- end -}}
{{- end -}}

{{/* Leaves out what only the collector reads, so that nodes neither see it nor restart for it. */}}
{{- define "wattledger.nodeConfig" -}}
{{- $config := omit .Values.config "access" "budgets" "collector" "dataflow" "departments" "ledger" "on_budget" "on_job_end" "pages" "price" "prometheus" "timezone" -}}
{{- $_ := set $config "grid" (pick ($config.grid | default dict) "zone" "cloud_region" "intensity" "market_intensity") -}}
{{- with .Values.config.price -}}
{{- if not (or .schedule .file) }}{{ $_ := set $config "price" . }}{{ end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* With the two passwords, `kubectl exec` reports as the admin, and Prometheus's opens only the metrics. */}}
{{- define "wattledger.collectorConfig" -}}
{{- $config := deepCopy .Values.config -}}
{{- if include "wattledger.passwordSecret" . -}}
{{- $login := dict "basic_auth" (dict "username" "admin" "password_file" "/etc/wattledger-web/admin.password") -}}
{{- $_ := set $config "collector" (merge ($config.collector | default dict) $login) -}}
{{- $access := $config.access | default dict -}}
{{- $_ := set $access "admins" (append ($access.admins | default list) "admin" | uniq) -}}
{{- $_ := set $config "access" $access -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* Takes (list $ COMPONENT VALUES), where those are node or collector. */}}
{{- define "wattledger.podLabels" -}}
{{- include "wattledger.labels" (first .) }}
app.kubernetes.io/component: {{ index . 1 }}
{{- with omit ((last .).podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" }}
{{ include "wattledger.texts" . }}
{{- end }}
{{- end -}}

{{/* What both programs' containers share. Takes (list $ COMMAND PORT). */}}
{{- define "wattledger.container" -}}
{{- $ := first . -}}
{{- $web := $.Values.web -}}
name: {{ index . 1 }}
{{- $tag := $.Values.image.tag | default $.Chart.AppVersion | include "wattledger.text" }}
image: {{ list (print $.Values.image.repository ":" $tag) $.Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
args:
  - {{ index . 1 }}
  - --config.file=/etc/wattledger/config.yml
  - --web.listen-address=:{{ index . 2 }}
  {{- if or $web.secretName (include "wattledger.passwordSecret" $) }}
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
capabilities: {drop: [ALL]{{ with .capabilities }}, add: {{ toJson . }}{{ end }}}
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* Each takes (list $ PROGRAM), which is node or collector. */}}
{{- define "wattledger.mounts" -}}
{{- $ := first . -}}
- {name: state, mountPath: /var/lib/wattledger}
- {name: config, mountPath: /etc/wattledger, readOnly: true}
{{- if or $.Values.web.secretName (include "wattledger.passwordSecret" $) }}
- {name: web, mountPath: /etc/wattledger-web, readOnly: true}
{{- end }}
{{- range (get $.Values (last .)).extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "wattledger.volumes" -}}
{{- $ := first . -}}
{{- $program := last . -}}
- name: config
  configMap: {name: {{ include "wattledger.name" $ }}-{{ $program }}}
{{- with $.Values.web.secretName }}
- name: web
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- with include "wattledger.passwordSecret" $ }}
- name: web
  secret:
    secretName: {{ quote . }}
    items:
      - {key: web.yml, path: web.yml}
      {{- if eq $program "collector" }}
      - {key: admin.password, path: admin.password}
      {{- end }}
{{- end }}
{{- range (get $.Values $program).extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}
