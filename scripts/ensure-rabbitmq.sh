#!/bin/sh
# Install rabbitmq-server if there is none. The tests start their own, so the system's is not started.
set -eu
. "$(dirname "$0")/apt.sh"

if has rabbitmq-server || [ -x /usr/lib/rabbitmq/bin/rabbitmq-server ]; then
  exit 0
fi
apt_for rabbitmq-server
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap '$sudo rm -f $policy' EXIT
  printf '#!/bin/sh\nexit 101\n' | $sudo install -m 755 /dev/stdin $policy
fi
apt_install rabbitmq-server
