# shellcheck shell=bash
# Podman and Buildah with empty storage, and the Debian root as the image localhost/base.
mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /dev/shm
cat >"$CONTAINERS_CONF" <<EOF
[containers]
netns = "host"
# Left to themselves, they ask for more than root may have where it lacks CAP_SYS_RESOURCE.
# Soft and hard are equal, since containers made through Podman 4.3's Docker API fail to start otherwise.
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]
default_sysctls = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
EOF
printf '%s\n' '[storage]' 'driver = "overlay"' 'graphroot = "/var/lib/containers/storage"' \
  'runroot = "/run/containers/storage"' >"$CONTAINERS_STORAGE_CONF"
if [[ $BEDS/base.tar -nt $BEDS/base.done ]]; then
  podman load --quiet --input "$BEDS/base.tar"
else
  tar -C "$BEDS/base" -c . | podman import --quiet --change 'CMD ["sleep","infinity"]' --change "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin" - localhost/base:latest
  podman save --quiet --output "$BEDS/base.tar.$$" localhost/base:latest
  mv "$BEDS/base.tar.$$" "$BEDS/base.tar"
fi
