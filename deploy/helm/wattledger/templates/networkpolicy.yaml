{{- with .Values.web.allowFrom }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "wattledger.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "wattledger.labels" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson . }}
{{- end }}
