# shellcheck shell=bash
# Unpacks the distribution's packages under .tools/root: no root, no service, nothing outside the checkout.
TOOLS=$PWD/.tools

# unpack_debs "WHAT TO INSTALL BY HAND" PACKAGE...
unpack_debs() {
  local by_hand=$1 apt=$TOOLS/apt deb link
  shift
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Install $by_hand, put it on PATH and try again." >&2
    exit 1
  fi
  echo "Downloading and unpacking: $*" >&2
  mkdir -p "$apt"/{lists/partial,cache,debs} "$TOOLS/root"
  # Lists of our own: the system's may be missing or stale, and only root can update them.
  local options=(-qq -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o Debug::NoLocking=1
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 -o Acquire::Languages=none)
  apt-get "${options[@]}" update 2>"$apt/update.log" || cat "$apt/update.log" >&2
  (cd "$apt/debs" && apt-get "${options[@]}" download "$@")
  for deb in "$apt"/debs/*.deb; do dpkg-deb --extract "$deb" "$TOOLS/root" && rm "$deb"; done
  find "$TOOLS/root" -type l -lname '/usr/*' ! -lname "$TOOLS/*" | while read -r link; do
    ln -sfnr "$TOOLS/root$(readlink "$link")" "$link"
  done
}

# Prints the packages that PACKAGE needs, directly or not, whose names match PATTERN.
deb_dependencies() {
  apt-cache -o "Dir::State::Lists=$TOOLS/apt/lists" -o "Dir::Cache=$TOOLS/apt/cache" depends --recurse --important "$1" |
    grep -E "^($2)" | sort -u
}
