#!/usr/bin/env bash
# usage: scripts/setup-python.sh REQUIREMENTS    Makes .venv and installs wattledger into it.
set -euo pipefail
. scripts/debs.sh

find_python() {
  for python in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
  done
  echo "wattledger needs Python 3.11 or newer. Install it (Debian, Ubuntu: apt install python3.11 or" \
    "python3; RHEL 9: dnf install python3.11), or name yours: make run PYTHON=/path/to/python" >&2
  exit 1
}

if [[ ! -x .venv/bin/pip ]]; then
  find_python
  if "$python" -c 'import ensurepip' 2>/dev/null; then
    "$python" -m venv .venv
  else # Debian splits ensurepip off into python3-venv, which takes root to install.
    unpack_debs "Python's venv module" python3-pip-whl
    "$python" -m venv --without-pip .venv
    wheel=$(echo "$TOOLS"/root/usr/share/python-wheels/pip-*.whl)
    .venv/bin/python "$wheel/pip" install --quiet --no-index "$wheel"
  fi
fi
echo "Installing $1 into .venv" >&2
.venv/bin/pip install --quiet --disable-pip-version-check --requirement "$1" --editable .
