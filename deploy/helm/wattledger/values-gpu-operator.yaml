# For the NVIDIA GPU Operator. No more privilege is needed: its runtime hands over the devices and the library.
gpuNodes:
  # The operator sets this label on each GPU node, and changes it while it upgrades the driver or changes MIG,
  # which makes our pod let go of NVML. From 26.7, nvidia.com/gpu.deploy.client is meant for that purpose.
  label: nvidia.com/gpu.deploy.dcgm-exporter
  values: ["true"]
  # Other nodes have no such runtime. With cdi.nriPluginEnabled, set this to "", install into the operator's
  # namespace, and add to podAnnotations: {nvidia.cdi.k8s.io/container.node: management.nvidia.com/gpu=all}
  runtimeClassName: nvidia
