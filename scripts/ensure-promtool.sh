#!/bin/sh
# Unpack Debian's promtool into .tools/bin if there is none. conda-forge's Prometheus comes without it.
set -eu
. "$(dirname "$0")/apt.sh"

has promtool && exit 0
apt_for promtool
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
package=$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)
(cd "$work" && apt-get download -qq "$package" 2>/dev/null && dpkg -x ./*.deb .)
mkdir -p .tools/bin
cp "$work/usr/bin/promtool" .tools/bin
