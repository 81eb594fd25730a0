# shellcheck shell=bash
# systemd as PID 1 of a throw-away copy of the Debian root. $WORK and each path in $BINDS appear inside it.
root=/run/root
mkdir $root /run/{upper,overlay}
mount -t overlay overlay -o "lowerdir=$BEDS/base,upperdir=/run/upper,workdir=/run/overlay" $root
mkdir $root/old
mount -t tmpfs -o mode=755 tmpfs $root/dev
for device in null zero full random urandom tty; do
  touch $root/dev/$device
  mount --bind /dev/$device $root/dev/$device
done
mount -t sysfs -o ro sysfs $root/sys
mount -t cgroup2 none $root/sys/fs/cgroup
mount --mkdir --bind "$WORK" "$root$WORK"
for path in ${BINDS:-}; do mount --mkdir --bind -o ro "$path" "$root$path"; done
echo node1 >$root/etc/hostname
# Left alone, these would empty /tmp, which may hold $WORK, or mount over it.
for unit in tmp.mount systemd-tmpfiles-setup.service systemd-tmpfiles-clean.timer; do
  ln -sf /dev/null $root/etc/systemd/system/$unit
done
printf '[Unit]\nWants=dbus.socket systemd-journald.service\n' >$root/etc/systemd/system/bed.target
unshare --mount --pid --fork sh -ec "
  mount -t proc proc $root/proc; mount --bind -o ro $root/proc/sys $root/proc/sys
  cd $root; pivot_root . old; umount -l /old
  exec env -i container=other /usr/bin/setpriv \
    --bounding-set -sys_time,-sys_module,-sys_boot,-sys_rawio,-syslog,-audit_control,-audit_read \
    /lib/systemd/systemd --unit=bed.target" &
until init=$(pgrep -P $! -x systemd); do sleep .1; done
until nsenter -t "$init" -a systemctl is-active -q bed.target 2>/dev/null; do sleep .1; done
