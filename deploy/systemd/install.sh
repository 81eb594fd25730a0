#!/usr/bin/env bash
set -euo pipefail
umask 022
# The packages install this script as wattledger-setup, with the wheels beside it.
name=${0##*/} here=$(dirname "$(readlink -f "$0")")

usage() {
  cat <<END
usage: $name [OPTIONS]     Installs or upgrades wattledger as systemd services. Safe to repeat.

Needed the first time, one of:
  --zone CODE                   the grid zone, such as DE or US-CAL-CISO, or world
  --cloud-region CLOUD/REGION   such as gcp/europe-west1
  --config FILE                 a whole config file that sets either; replaces /etc/wattledger/config.yml

  --listen-address HOST:PORT    the node exporter's; at first 127.0.0.1:9877. :9877 is every interface
  --collector                   also install the collector, which keeps the ledger: a site needs one
  --prometheus-url URL          where the collector reads the nodes' counters; repeat it for each replica.
                                At first the config's prometheus.url, or http://127.0.0.1:9090
  --collector-listen-address HOST:PORT   at first 127.0.0.1:9878
  --password-file FILE          the services ask for this password, as the user prometheus
  --no-password                 let the collector, or a node beyond loopback, show job, team and user names to anyone
  --no-node                     leave out the node exporter; with no --collector, install only the command
  --wheels DIR                  install with no network, from what deploy/fetch-wheels.sh gathered
  --python PATH                 Python 3.11 or newer, if it is not in /usr/bin
  --no-start                    enable for the next boot only, as when building a machine image
END
}

fail() {
  echo "$name: $*" >&2
  exit 1
}

zone='' cloud_region='' config='' listen_address='' collector_listen_address='' wheels='' python=''
node=yes collector='' start=yes prometheus_url='' prometheus_urls=() password_file='' no_password=''
[[ ! -d $here/wheels ]] || wheels=$here/wheels
while (($#)); do
  [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
  case $1 in
    --zone | --cloud-region | --config | --listen-address | --collector-listen-address | --prometheus-url | \
      --password-file | --wheels | --python)
      [[ ${2:-} && $2 != --* ]] || fail "$1 needs a value"
      option=${1#--}
      printf -v "${option//-/_}" %s "$2"
      [[ $1 != --prometheus-url ]] || prometheus_urls+=("$prometheus_url")
      shift
      ;;
    --collector) collector=yes ;;
    --no-node) node='' ;;
    --no-password) no_password=yes ;;
    --no-start) start='' ;;
    -h | --help) usage && exit ;;
    *) fail "unknown option $1; see --help" ;;
  esac
  shift
done

# Whatever is installed already shares the program, and so is upgraded too.
[[ ! -e /etc/systemd/system/wattledger-node.service ]] || node=yes
[[ ! -e /etc/systemd/system/wattledger-collector.service ]] || collector=yes
[[ $node || ! $listen_address ]] || fail "--listen-address is the node's, and --no-node leaves that out"
[[ $collector || ! $collector_listen_address ]] || fail "--collector-listen-address needs --collector"
[[ $collector || ! $prometheus_url ]] || fail "--prometheus-url needs --collector"
[[ $node$collector || ! $password_file ]] || fail "--password-file needs a service to guard"
[[ ! $password_file || ! $no_password ]] || fail "give --password-file or --no-password, not both"
[[ ! $node$collector || $zone$cloud_region$config || -e /etc/wattledger/config.yml ]] ||
  fail "carbon booked in a wrong zone stays wrong, so say where the electricity comes from:" \
    "--zone DE, --cloud-region gcp/europe-west1, or --zone world for the world average"
for wheel in ${wheels:+wattledger pip}; do
  compgen -G "$wheels/$wheel-*.whl" >/dev/null || fail "$wheels has no $wheel wheel; fill it with deploy/fetch-wheels.sh"
done
((EUID == 0)) || fail "run this as root"

# Identifies what install_wheels would install, so that a change of settings need not install it again.
wheels_id() {
  { "$python" --version && echo "$python" && ls "$wheels" && cat "$wheels"/wattledger-*.whl; } | sha256sum
}

# pip is among the wheels, since Debian's is a package that a machine with no network may lack.
install_wheels() {
  local pip=("$wheels"/pip-*.whl)
  if [[ $previous && $(cat "$previous/wheels.id" 2>/dev/null) == "$(wheels_id)" ]]; then
    rm -rf "$release" && release=$previous && return
  fi
  "$python" -m venv --clear --without-pip "$release" &&
    "$release/bin/python" "${pip[0]}/pip" install --quiet --disable-pip-version-check --no-cache-dir \
      --no-index --find-links "$wheels" 'wattledger[dataflow,postgres]' &&
    wheels_id >"$release/wheels.id"
}

install_source() {
  "$python" -m venv --clear "$release" &&
    "$release/bin/pip" install --quiet --disable-pip-version-check --constraint "$here/../../requirements/dev.txt" \
      "$here/../..${collector:+[dataflow,postgres]}"
}

# RHEL 9's python3 is 3.9, with newer ones beside it. Wheels are for certain versions, so each is tried in turn.
install_program() {
  local pythons=("$python") how=install_wheels needs=venv tried=''
  [[ $python ]] || pythons=(/usr/bin/python3{,.14,.13,.12,.11})
  [[ $wheels ]] || how=install_source needs=ensurepip
  for python in "${pythons[@]}"; do
    "$python" -I -c "import sys, $needs; sys.exit(sys.version_info < (3, 11))" 2>/dev/null || continue
    tried=yes
    "$how" && return
  done
  [[ ! $tried ]] || fail "pip failed; nothing was changed${wheels:+. Are the wheels for this version of Python?}"
  fail "wattledger needs Python 3.11 or newer with venv (Debian, Ubuntu: apt install python3-venv;" \
    "RHEL 9: dnf install python3.11), or name yours with --python"
}

add_user() {
  getent passwd "$1" >/dev/null ||
    useradd --system --user-group --no-create-home --home-dir "/var/lib/$1" --shell /sbin/nologin "$1"
  runuser -u "$1" -- "$release/bin/wattledger" --help >/dev/null ||
    fail "user $1 cannot run $python; name one outside any home directory with --python"
}

# A service that an admin has switched off is upgraded, and stays off.
add_unit() {
  units+=("$1")
  if [[ ! -e /etc/systemd/system/$1 ]]; then
    added+=("$1") wanted+=("$1")
  elif systemctl --quiet is-enabled "$1" || systemctl --quiet is-active "$1"; then
    wanted+=("$1")
  fi
}

install_files() {
  ln -sfn "$release" /opt/wattledger/current
  ln -sfn /opt/wattledger/current/bin/wattledger /usr/local/bin/wattledger
  install -m 755 "$here/uninstall.sh" /opt/wattledger/
  install -D -m 755 -t /opt/wattledger/bin "$here"/{open-meters,read-ipmi} # where SELinux expects a program
  [[ ! $node ]] || install -D -m 644 -t /etc/udev/rules.d "$here/60-wattledger.rules"
  [[ ! $node$collector ]] || install -m 644 "${units[@]/#/$here/}" /etc/systemd/system/
  if command -v restorecon >/dev/null; then restorecon -Ri /opt/wattledger /etc/wattledger; fi
  ((!${#added[@]})) || systemctl --quiet enable "${added[@]}"
}

# Identifies the program and the settings that the services were last started with.
installation_id() {
  { echo "$release" && { sha256sum "${MANAGED[@]}" 2>/dev/null || true; }; } | sha256sum
}

all_running() {
  local unit
  for unit in "${wanted[@]}"; do
    [[ $unit == wattledger-ipmi.service ]] || systemctl --quiet is-active "$unit" || return
  done
}

restart_services() {
  local unit
  systemctl daemon-reload
  for unit in "${wanted[@]}"; do
    stop_and_save_state "$unit"
    systemctl start "$unit" || {
      journalctl --no-pager --lines 15 --output cat --unit "$unit" >&2
      fail "$unit did not start; its log is above"
    }
  done
}

# Each version has a folder of its own, so that a failed upgrade leaves the old one running.
mkdir -p /opt/wattledger
exec 9</opt/wattledger
flock 9
previous=$(readlink /opt/wattledger/current || true) units=() added=() wanted=() changed=yes
release=$(mktemp -d /opt/wattledger/release.XXXXXX)
# shellcheck source=deploy/systemd/rollback.sh
. "$here/rollback.sh"
save_files
trap roll_back EXIT
chmod 755 "$release"
install_program
# The node goes last: once it has published its counters, its state must not be put back.
[[ ! $collector ]] || { add_user wattledger-collector; add_unit wattledger-collector.service; }
[[ ! $node ]] || { add_user wattledger; add_unit wattledger-ipmi.service; add_unit wattledger-node.service; }
[[ ! $node$collector$zone$cloud_region$config ]] ||
  prometheus=$("$release/bin/python" -B "$here/configure.py" --name="$name" --zone="$zone" \
    --cloud-region="$cloud_region" --config="$config" --password-file="$password_file" ${no_password:+--no-password} \
    ${node:+"--node=$listen_address"} ${collector:+"--collector=$collector_listen_address"} \
    "${prometheus_urls[@]/#/--prometheus-url=}")
install_files
if [[ ! $start ]]; then
  rm -f /opt/wattledger/started.id
elif [[ $(cat /opt/wattledger/started.id 2>/dev/null) == "$(installation_id)" ]] && all_running; then
  changed=''
else
  restart_services
  (umask 077 && installation_id >/opt/wattledger/started.id)
fi
trap - EXIT
drop_saved

# An old version stays while something runs it: a long `wattledger run`, or a service after --no-start.
for old in /opt/wattledger/release.*; do
  [[ $old == "$release" ]] || grep -qsF "$old/bin/python" /proc/[0-9]*/cmdline || rm -rf "$old"
done
if [[ ! $changed ]]; then
  echo "Nothing changed."
elif [[ ! $node$collector ]]; then
  echo "Installed the wattledger command, and no service. To measure this machine, run: $name --zone CODE"
else
  echo "Installed ${units[*]}, with settings in /etc/wattledger. Check with: systemctl status 'wattledger-*'"
  if [[ $collector ]]; then
    echo "The collector fills the ledger from Prometheus at $prometheus, which must scrape it and every node."
  else
    echo "Totals, budgets and reports need one collector for the site. If there is none yet, add it with --collector."
  fi
fi
