#!/usr/bin/env bash
# usage: sandbox.sh v1|v2 SCRIPT
# Sources SCRIPT in namespaces and cgroups of its own, with only loopback and with the host's sysctls
# read-only. Everything in it ends when standard input closes, so nothing outlives a test that is killed.
set -eu
if [[ $$ != 1 ]]; then
  own=()
  while IFS=: read -r _ controllers path; do
    tree=${controllers#name=}
    [[ $1 == v1 || -z $tree ]] || continue
    [[ $tree || ! -d /sys/fs/cgroup/unified ]] || tree=unified
    group=/sys/fs/cgroup/$tree${path%/}/bed$$
    mkdir "$group"
    own+=("$group")
    [[ $tree != cpuset ]] || for file in cpus mems; do cat "$group/../cpuset.$file" >"$group/cpuset.$file"; done
  done </proc/self/cgroup
  trap 'for _ in {1..100}; do find "${own[@]}" -depth -type d -delete 2>/dev/null; [[ $(ls -d "${own[@]}" 2>/dev/null) ]] || break; sleep .1; done || true' EXIT
  trap '' INT
  (
    for group in "${own[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
    echo $BASHPID >"$WORK/unshare.pid"
    exec unshare --net --mount --uts --ipc --pid --cgroup --fork --kill-child --mount-proc bash "$0" "$@"
  )
  exit
fi

ip link set lo up
ip addr add 127.0.0.2/8 dev lo # With only 127.0.0.1, getaddrinfo finds no configured address.
hostname node1
mount -t tmpfs tmpfs /run
mount -t sysfs -o ro sysfs /sys
mount --bind -o ro /proc/sys /proc/sys
echo '127.0.0.1 localhost node1' >/run/hosts
mount --bind /run/hosts /etc/hosts
if [[ $1 == v2 ]]; then
  mount -t cgroup2 none /sys/fs/cgroup
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    tree=/sys/fs/cgroup/${controllers#name=}
    mkdir "$tree"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$tree"
    [[ $controllers != *,* ]] || for alias in ${controllers//,/ }; do ln -s "$tree" "/sys/fs/cgroup/$alias"; done
  done </proc/self/cgroup
fi

(
  trap 'echo $? >"$WORK/status"' EXIT
  cd "$WORK"
  # shellcheck source=/dev/null
  . "$2"
) </dev/null &
read -r _ || true
