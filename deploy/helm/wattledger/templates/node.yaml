{{- $node := .Values.node }}
{{- $split := .Values.gpuNodes }}
{{- range $component := $split.label | empty | ternary (list "node") (list "node" "gpu-node") }}
{{- $isGpu := eq $component "gpu-node" }}
{{- $gpu := $isGpu | ternary $split dict }}
{{- /* Not all of /sys: a read-only mount leaves the file systems below it writable. */}}
{{- $hostPaths := list }}
{{- $cgroups := eq (int $node.cgroupVersion) 1 | ternary (list "/cpu" "/cpuacct" "/cpuset" "/freezer") (list "") }}
{{- range list "bus" "class" "devices" }}
{{- $hostPaths = append $hostPaths (dict "path" (print "/sys/" .) "mountPath" (print "/host/sys/" .)) }}
{{- end }}
{{- range $cgroups }}
{{- $hostPaths = append $hostPaths (dict "path" (print "/sys/fs/cgroup" .) "mountPath" (print "/host/cgroup" .)) }}
{{- end }}
{{- $hostPaths = append $hostPaths (dict "path" (print $node.kubeletDir "/pod-resources") "mountPath" "/var/lib/kubelet/pod-resources") }}
{{- $hostPaths = concat $hostPaths ($gpu.hostPaths | default list) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "wattledger.metadata" (list $ (print "-" $component)) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wattledger.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "wattledger.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
      annotations:
        {{- merge (dict "checksum/config" (toYaml $.Values.config | sha256sum)) ($gpu.podAnnotations | default dict) $node.podAnnotations | include "wattledger.texts" | nindent 8 }}
    spec:
      serviceAccountName: {{ include "wattledger.name" $ }}-node
      # NVML names a GPU's processes only to those who share their PID namespace.
      hostPID: true
      enableServiceLinks: false
      {{- with $gpu.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with $node.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector:
        {{- include "wattledger.texts" $node.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml $node.tolerations | nindent 8 }}
      {{- if $split.label }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: {{ quote $split.label }}
                    {{- if $split.values }}
                    operator: {{ $isGpu | ternary "In" "NotIn" }}
                    values: {{ toStrings $split.values | toJson }}
                    {{- else }}
                    operator: {{ $isGpu | ternary "Exists" "DoesNotExist" }}
                    {{- end }}
      {{- end }}
      containers:
        - {{ include "wattledger.container" (list $ "node" 9877) | indent 10 | trim }}
          env:
            - name: WATTLEDGER_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- /* NVIDIA's runtime reads these. Asking for nvidia.com/gpu would take a GPU from jobs. */}}
            {{- $nvidia := dict "NVIDIA_VISIBLE_DEVICES" (or $isGpu (not $split.label) | ternary "all" "void") "NVIDIA_DRIVER_CAPABILITIES" "utility" }}
            {{- $paths := dict "WATTLEDGER_PATH_SYSFS" "/host/sys" "WATTLEDGER_PATH_CGROUPFS" "/host/cgroup" }}
            {{- include "wattledger.env" (merge dict ($gpu.env | default dict) $node.env $nvidia $paths) | trim | nindent 12 }}
          resources:
            {{- toYaml $node.resources | nindent 12 }}
          securityContext:
            # The RAPL counters and the kubelet's socket are root's, and need no capability besides.
            runAsUser: 0
            {{- if $gpu.privileged }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "wattledger.confined" $ | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- include "wattledger.mounts" $ | nindent 12 }}
            {{- range $index, $host := $hostPaths }}
            - {name: host-{{ $index }}, mountPath: {{ quote $host.mountPath }}, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ quote $node.stateDir }}, type: DirectoryOrCreate}
        {{- include "wattledger.volumes" $ | nindent 8 }}
        {{- range $index, $host := $hostPaths }}
        - name: host-{{ $index }}
          hostPath: {path: {{ quote $host.path }}, type: {{ $host.type | default "Directory" }}}
        {{- end }}
{{- end }}
