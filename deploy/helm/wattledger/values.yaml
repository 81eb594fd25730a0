image:
  # Required. No image is published: build deploy/Dockerfile and push it to your registry.
  repository: ""
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# wattledger's config file. It must set grid.zone (such as DE, or world) or grid.cloud_region.
config:
  grid: {}

node:
  # 1 on hosts with cgroup v1, whose hierarchies each need a mount of their own to be read-only.
  cgroupVersion: 2
  stateDir: /var/lib/wattledger
  kubeletDir: /var/lib/kubelet
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {cpu: "1", memory: 256Mi}
  # Every node, whatever its taints: energy that is not read at the time is lost.
  tolerations:
    - operator: Exists
  nodeSelector:
    kubernetes.io/os: linux
  priorityClassName: ""
  podAnnotations: {}
  env: {}

# A second DaemonSet for GPU nodes, where they need what other nodes cannot or should not be given. It is not
# needed where NVIDIA's is the default container runtime. See values-gpu-operator.yaml and values-gke.yaml.
gpuNodes:
  # The node label that marks them, and its values; with no values, any.
  label: ""
  values: []
  runtimeClassName: ""
  privileged: false
  podAnnotations: {}
  env: {}
  # Mounted read-only. Each is {path, mountPath, type}.
  hostPaths: []

collector:
  enabled: true
  # A Secret for token_file and the like, mounted at /etc/wattledger-secrets in the collector alone.
  secretName: ""
  storage: {size: 1Gi, className: ""}
  # For Workload Identity.
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {cpu: "1", memory: 512Mi}
  tolerations: []
  nodeSelector:
    kubernetes.io/os: linux
  env: {}

web:
  # A Secret with web.yml (TLS and basic auth) and the files that it names.
  secretName: ""
  # What that file asks for, so that probes and scrapes match: http, https or mtls.
  scheme: http
  # NetworkPolicy peers. If there are any, only they can connect.
  allowFrom: []

# For kube-prometheus-stack. The first two need the Prometheus Operator's resources.
monitoring:
  podMonitor: false
  rules: false
  dashboards: false
  # That stack picks up only what is labelled with the name of its own Helm release.
  labels: {release: kube-prometheus-stack}
  dashboardLabels: {grafana_dashboard: "1"}
  # Added to the PodMonitor's endpoint, such as basicAuth and tlsConfig. An ending pod waits 20 s for a scrape.
  endpoint: {interval: 15s}
