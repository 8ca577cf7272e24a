#!/bin/sh
# Install Sidekiq and Bundler if they are not on PATH.
set -eu
. "$(dirname "$0")/apt.sh"

has sidekiq && has bundle && exit 0
apt_for sidekiq
apt_install ruby-sidekiq bundler
