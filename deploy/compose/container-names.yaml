# Shows Docker containers by name instead of by id. The names are in files that also hold each container's
# environment and log, which the node exporter can then read.
services:
  node:
    volumes:
      - /var/lib/docker/containers:/var/lib/docker/containers:ro
