# For GKE Standard with Google's driver installer. Autopilot allows neither hostPID nor these mounts.
gpuNodes:
  label: cloud.google.com/gke-accelerator
  # GKE opens /dev/nvidia* only to pods that take a GPU away from jobs, and to privileged ones.
  privileged: true
  env:
    LD_LIBRARY_PATH: /usr/local/nvidia/lib64
  # The types hold the pod back until the driver is installed; a container sees no device that comes later.
  hostPaths:
    - {path: /home/kubernetes/bin/nvidia, mountPath: /usr/local/nvidia, type: Directory}
    - {path: /dev/nvidiactl, mountPath: /host/dev/nvidiactl, type: CharDevice}
