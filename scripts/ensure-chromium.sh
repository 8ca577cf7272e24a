#!/bin/sh
# Install chromium if there is none on PATH.
set -eu
. "$(dirname "$0")/apt.sh"

has chromium && exit 0
apt_for chromium
apt_install chromium fonts-inter fonts-dejavu-core
