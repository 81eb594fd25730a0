{{- $collector := .Values.collector }}
{{- if $collector.enabled }}
{{- $name := printf "%s-collector" (include "wattledger.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wattledger.metadata" (list . "-collector") | nindent 2 }}
  {{- with $collector.serviceAccountAnnotations }}
  annotations:
    {{- include "wattledger.texts" . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "wattledger.metadata" (list . "-collector") | nindent 2 }}
  annotations:
    # It holds the ledger.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $collector.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ include "wattledger.storage" . | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wattledger.metadata" (list . "-collector") | nindent 2 }}
spec:
  # Never two at once, since only one can hold the volume.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "wattledger.labels" . | nindent 6 }}
      app.kubernetes.io/component: collector
  template:
    metadata:
      labels:
        {{- include "wattledger.labels" . | nindent 8 }}
        app.kubernetes.io/component: collector
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector:
        {{- include "wattledger.texts" $collector.nodeSelector | nindent 8 }}
      {{- with $collector.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - {{ include "wattledger.container" (list . "collector" 9878) | indent 10 | trim }}
          env:
            {{- /* For the commands that `kubectl exec` runs. */}}
            {{- $config := dict "WATTLEDGER_CONFIG_FILE" "/etc/wattledger/config.yml" }}
            {{- include "wattledger.env" (merge dict ($collector.env | default dict) $config) | trim | nindent 12 }}
            {{- if ($collector.ledgerSecret).name }}
            - name: WATTLEDGER_LEDGER_URL
              valueFrom:
                secretKeyRef: {name: {{ quote $collector.ledgerSecret.name }}, key: {{ $collector.ledgerSecret.key | default "uri" | quote }}}
            {{- end }}
          resources:
            {{- toYaml $collector.resources | nindent 12 }}
          securityContext:
            {{- include "wattledger.confined" . | nindent 12 }}
          volumeMounts:
            {{- include "wattledger.mounts" . | nindent 12 }}
            # For SQLite's large sorts, and for a backup on its way out.
            - {name: tmp, mountPath: /tmp}
            {{- if $collector.secretName }}
            - {name: secrets, mountPath: /etc/wattledger-secrets, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: {{ $name }}}
        - name: tmp
          emptyDir: {}
        {{- include "wattledger.volumes" . | nindent 8 }}
        {{- with $collector.secretName }}
        - name: secrets
          secret: {secretName: {{ quote . }}}
        {{- end }}
{{- end }}
