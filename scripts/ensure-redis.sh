#!/bin/sh
# Install redis-server if there is none on PATH. The Makefile has .tools/bin on its PATH.
set -eu
. "$(dirname "$0")/apt.sh"

announce() { echo "redis-server is not on PATH: installing it $1"; }

has redis-server && exit 0
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

# Ask for a password only when there is no other way.
if has apt-get && { [ -z "$sudo" ] || sudo -n true 2>/dev/null || { has sudo && ! has brew && [ -z "$conda" ]; }; }; then
  apt_for redis-server
  apt_install redis-server
elif has brew; then
  announce "with Homebrew"
  brew install redis
elif [ -n "$conda" ]; then
  announce "from conda-forge, into .tools"
  "$conda" create -q -y -p "$PWD/.tools" --override-channels -c conda-forge redis-server
else
  echo "redis-server is not on PATH, and there is no apt-get, brew or conda to install it with." >&2
  echo "Install Redis 6.2 or later, and try again." >&2
  exit 1
fi
