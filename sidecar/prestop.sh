#!/bin/sh
# The worker's preStop hook, left here by Headroom's sidecar. It asks for a drain, and holds back the
# kubelet's SIGTERM until that is safe. If the sidecar does not act, it drains the workers itself.
#
# It runs in the worker's image, so it needs only sh, sleep and rm.
# With an argument, it waits for that marker instead of "released".
#
# Each line of `workers` has a pid, a start time and a signal. A suffix may follow, for a signal that is not
# the last; and then the last signal, the seconds after which it is due, and a title at which it is due sooner.

case $0 in */*) cd "${0%/*}" || exit 1 ;; esac
marker=${1:-released}

# A dead sidecar would leave these behind for the next container.
rm -f ready stuck
echo >>drain
# Opened for reading too, or this would block while the sidecar is down.
echo 1<>doorbell

# is_running PID START: the start time tells the worker from a later process with its pid.
is_running() {
  kill -0 "$1" 2>/dev/null && read -r stat 2>/dev/null <"/proc/$1/stat" || return 1
  # shellcheck disable=SC2086
  set -- "$2" ${stat##*) }
  [ "$2" != Z ] && [ "${21}" = "$1" ]
}

# A second signal can lose tasks, so only whoever creates this file sends one.
claim() {
  [ ! -e "$1" ] && { (set -C; true >"$1") 2>/dev/null || [ ! -e "$1" ]; }
}

# send CLAIM SIGNAL PID: a signal counts as sent only if it was delivered.
send() {
  claim "$1" && { kill -s "$2" "$3" || rm -f "$1"; }
}

signal_workers() {
  while read -r pid start signal early rest; do
    [ ! -e "signalled-$pid-$start" ] && is_running "$pid" "$start" &&
      send "signalled-$pid-$start$early" "$signal" "$pid"
  done <workers
}

now() { read -r now rest 2>/dev/null </proc/uptime && now=${now%.*}; }
now; began=$now

stop_workers() {
  while read -r pid start signal early last seconds idle; do
    [ -n "$last" ] && is_running "$pid" "$start" || continue
    title=; read -r title 2>/dev/null <"/proc/$pid/cmdline"
    # shellcheck disable=SC2254
    case $title in $idle) seconds=-1 ;; esac
    now && [ $((now - began)) -gt "$seconds" ] && send "signalled-$pid-$start" "$last" "$pid"
  done <workers
}

any_worker_runs() {
  while read -r pid start signal; do
    is_running "$pid" "$start" && return 0
  done <workers
  return 1
}

# nap: a fifth of a second, or a whole one where sleep knows no fractions.
naps=0
nap() {
  if sleep 0.2 2>/dev/null; then naps=$((naps + 1)); else sleep 1; naps=$((naps + 5)); fi
}

while [ ! -e "$marker" ] && [ ! -e powerless ] && [ "$naps" -lt 10 ]; do nap; done
# A worker whose last signal is due gets only that one: some crash on two at once.
[ -e "$marker" ] || { stop_workers; signal_workers; }
while [ ! -e "$marker" ] && any_worker_runs; do
  nap
  stop_workers
  # A sidecar that may not signal still lists the workers that start later.
  [ ! -e powerless ] || signal_workers
done
exit 0
