#!/usr/bin/env bash
# usage: scripts/setup-programs.sh PROGRAM...    Puts each one that is not on PATH into .tools/bin.
set -euo pipefail
. scripts/debs.sh

# wrap NAME BINARY [FLAG...]; $root in a flag is the unpacked tree, so the checkout can be moved.
wrap() {
  mkdir -p "$TOOLS/bin"
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nroot=$(dirname "$0")/../root\nexec "$root/usr/bin/%s" %s "$@"\n' "$2" "${*:3}" >"$TOOLS/bin/$1"
  chmod +x "$TOOLS/bin/$1"
}

# shellcheck disable=SC2016,SC2046
for program; do
  command -v "$program" >/dev/null && continue
  case $program in
    prometheus)
      unpack_debs "Prometheus 2.42 or newer" prometheus
      unpack_debs "" $(deb_dependencies prometheus 'libjs-|fonts-|node-jquery')
      wrap prometheus prometheus '--web.local-assets="$root/usr/share/prometheus/web/"'
      ;;
    promtool)
      # It is part of `prometheus` up to Debian 12, and a package of its own after that.
      for package in prometheus promtool; do
        [[ -x $TOOLS/root/usr/bin/promtool ]] || unpack_debs "promtool, which comes with Prometheus" $package
      done
      wrap promtool promtool
      ;;
    alertmanager)
      command -v prometheus-alertmanager >/dev/null && continue
      unpack_debs Alertmanager prometheus-alertmanager
      # Debian compiles in the folder of its templates, and there is no flag for it. In our copy that name
      # becomes one of the same length that leads to descriptor 9, which the wrapper opens on the folder.
      share=/usr/share/prometheus/alertmanager
      LC_ALL=C sed -i "s|$share|/proc/self/fd/9///////////////////|g" "$TOOLS"/root/usr/bin/{prometheus-alertmanager,amtool}
      wrap alertmanager prometheus-alertmanager "9<\"\$root$share\""
      wrap amtool amtool "9<\"\$root$share\""
      ;;
    cc) # The tests' stand-in for NVML uses no headers, so the smallest compiler will do.
      unpack_debs "a C compiler" tcc
      wrap cc tcc -nostdlib
      ;;
  esac
done
