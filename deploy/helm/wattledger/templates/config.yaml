{{- $grid := .Values.config.grid | default dict }}
{{- if not .Values.image.repository }}
{{- fail "set image.repository: no image is published, so build deploy/Dockerfile and push it to your registry" }}
{{- else if kindIs "bool" $grid.zone }}
{{- fail "YAML reads config.grid.zone as true or false; put it in quotes, as in \"NO\"" }}
{{- else if not (or $grid.zone $grid.cloud_region) }}
{{- fail "set config.grid.zone (such as DE, or world for the world average) or config.grid.cloud_region (such as gcp/europe-west1): carbon booked in a wrong zone stays wrong" }}
{{- else if and .Values.collector.enabled (not (or (.Values.config.prometheus).url (.Values.collector.env).WATTLEDGER_PROMETHEUS_URL)) }}
{{- fail "set config.prometheus.url to the Prometheus that scrapes these pods, such as http://prometheus-operated.monitoring:9090, or to a list of its replicas: the collector fills the ledger from it" }}
{{- else if regexMatch "://[^/@]*:[^/@]*@|[?&]password=" ((.Values.config.ledger).url | default "") }}
{{- fail "config.ledger.url would give its password to every node: put the URL in a Secret, and name that in collector.ledgerSecret.name" }}
{{- else if and (ne .Values.web.scheme "http") (not .Values.web.secretName) }}
{{- fail "web.scheme needs web.secretName, a Secret with web.yml and the certificate" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wattledger.metadata" (list . "") | nindent 2 }}
data:
  config.yml: |
    {{- toYaml .Values.config | nindent 4 }}
