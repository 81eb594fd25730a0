# Adds NVIDIA GPUs, through the NVIDIA Container Toolkit. Other containers can still use them.
services:
  node:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, utility]}
