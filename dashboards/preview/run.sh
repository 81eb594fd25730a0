#!/usr/bin/env bash
# Draws each dashboard in Chromium, on a history that the shipped rules made, and checks what it shows.
# The pictures land in dashboards/preview/out. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
root=$(realpath ../..)
export PATH=$root/.venv/bin:$PATH:$root/.tools/bin

packages=()
command -v node >/dev/null && command -v npm >/dev/null || packages+=(nodejs npm)
[[ -x ${CHROMIUM:-/usr/bin/chromium} ]] || packages+=(chromium)
[[ -f /usr/share/fonts/opentype/inter/Inter-Regular.otf ]] || packages+=(fonts-inter)
command -v ip >/dev/null || packages+=(iproute2)
if ((${#packages[@]})); then
  if ((EUID)) || ! command -v apt-get >/dev/null; then
    echo "Install these first (on Debian, with apt-get install): ${packages[*]}" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi
[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --no-audit --no-fund --loglevel=error

node_modules/.bin/esbuild src/page.jsx --bundle --format=esm --jsx=automatic --outdir=out --log-level=error \
  --define:process.env.NODE_ENV='"production"' --define:global=window --loader:.ttf=empty \
  --alias:react-router-dom-v5-compat=react-router-dom --alias:@grafana/plugin-compat/datasources=./src/datasource.js
node src/typecheck.mjs ../*.json

cd "$root"
checks=(pytest -q dashboards/preview/test_pages.py "$@")
# Chromium is told to resolve no names. Where the system allows it, loopback is also the only network.
if unshare --map-root-user --net true 2>/dev/null; then
  exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' - "${checks[@]}"
fi
exec "${checks[@]}"
