{{- $grid := .Values.config.grid | default dict }}
{{- if not .Values.image.repository }}
{{- fail "set image.repository: no image is published, so build deploy/Dockerfile and push it to your registry" }}
{{- else if kindIs "bool" $grid.zone }}
{{- fail "YAML reads config.grid.zone as true or false; put it in quotes, as in \"NO\"" }}
{{- else if not (or $grid.zone $grid.cloud_region) }}
{{- fail "set config.grid.zone (such as DE, or world for the world average) or config.grid.cloud_region (such as gcp/europe-west1): carbon booked at a wrong intensity stays wrong" }}
{{- else if and .Values.config.budgets (not (.Values.config.prometheus).url) }}
{{- fail "budgets need config.prometheus.url, such as http://prometheus-operated.monitoring:9090" }}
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
