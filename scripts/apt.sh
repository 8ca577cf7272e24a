# Shared by the ensure scripts.

has() { command -v "$1" >/dev/null 2>&1; }

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo

# Readies apt for fetching the named program, or says why that cannot be done.
apt_for() {
  if ! has apt-get; then
    echo "$1 is not on PATH, and there is no apt-get to get it with. Install it, and try again." >&2
    exit 1
  fi
  echo "$1 is not on PATH: getting it with apt-get"
  $sudo apt-get update -qq
}

apt_install() {
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}
