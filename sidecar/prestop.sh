#!/bin/sh
# The worker's preStop hook, left here by Headroom's sidecar. It asks for a drain, and holds back the
# kubelet's SIGTERM until that is safe. If the sidecar does not act, it drains the workers itself.
#
#   prestop [--own-container] [--find] [--after SECONDS COMMAND...]
#   prestop drained
#
# --own-container  leave the workers of the pod's other containers to their own hooks
# --find           drain the workers of this container that the sidecar cannot see
# --after          first run the worker's own hook, and give it a start of at most SECONDS
# drained          return only once the drain is over
#
# Each line of `workers` has a pid, a start time and a signal. A suffix may follow, for a signal that is not
# the last; and then the last signal, the seconds after which it is due, and a title at which it is due sooner.

now() { read -r now rest 2>/dev/null </proc/uptime && now=${now%.*}; }
now; began=$now

# run_own PROGRAM ARGUMENT...: BusyBox would prefer its own program of that name to the image's.
run_own() {
  program=$1; shift
  IFS=:
  for folder in $PATH; do
    case $program in */*) break ;; esac
    [ -f "$folder/$program" ] && [ -x "$folder/$program" ] && program=$folder/$program
  done
  exec "$program" "$@"
}

container='' may_find='' own='' marker=released
[ "$1" != --own-container ] || { read -r container _ 2>/dev/null </proc/self/mountinfo; shift; }
[ "$1" != --find ] || { may_find=yes; shift; }
if [ "$1" = --after ]; then
  head_start=$2; shift 2
  trap : TERM INT QUIT USR1 TSTP # A `pkill -f` in that hook also finds its pattern in our arguments.
  run_own "$@" &
  own=$!
elif [ -n "$1" ]; then
  marker=$1
fi

case $0 in */*) cd "${0%/*}" || exit 1 ;; esac
PATH=$PWD/bin:$PATH

# nap: a fifth of a second, or a whole one where sleep knows no fractions.
nap() {
  if sleep 0.2 2>/dev/null; then naps=$((naps + 1)); else sleep 1; naps=$((naps + 5)); fi
}

# is_elsewhere PID: whether it is known to run in another container. The id of its first mount tells.
is_elsewhere() {
  [ -n "$container" ] && read -r mount _ 2>/dev/null <"/proc/$1/mountinfo" && [ "$mount" != "$container" ]
}

# is_running PID START: whether a worker of ours runs. The start time tells it from a later process with its pid.
is_running() {
  ! is_elsewhere "$1" || return 1
  kill -0 "$1" 2>/dev/null && read -r stat 2>/dev/null <"/proc/$1/stat" || return 1
  # shellcheck disable=SC2086
  set -- "$2" ${stat##*) }
  [ "$2" != Z ] && [ "${21}" = "$1" ]
}

# any_worker_runs: also lists them, in $running.
any_worker_runs() {
  running=' '
  while read -r pid start signal; do
    case $running in *" $pid "*) ;; *) ! is_running "$pid" "$start" || running="$running$pid " ;; esac
  done <"$workers"
  [ "$running" != ' ' ]
}

# add_worker PID START SIGNALS: the shell of `worker & worker` ignores the kubelet's SIGTERM, but ends the
# container when its foreground worker exits. That worker's line of ancestors was started last. It is not one
# that has detached itself, nor one that a supervisor or an init would pass SIGTERM to.
add_worker() {
  case $found in *"<$*>"*) return ;; esac
  found="$found<$*>"
  echo "$*" >>"$workers"
  added=$1 ancestor=$1 place='' session='' first=$(title_of 1)
  case ${first%% *} in *sh) is_plain=yes ;; *) is_plain='' ;; esac
  while [ "$ancestor" != 0 ] && read -r stat 2>/dev/null <"/proc/$ancestor/stat"; do
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    if [ -z "$place" ]; then
      parents="$parents $2 " session=$4
    elif [ $((${32} & 0x4000)) != 0 ] || [ "$4" != "$session" ]; then
      is_plain=''
    fi
    place=$((ancestor + 10000000))$place ancestor=$2
  done
  # shellcheck disable=SC2071,SC3012
  [ -n "$is_plain" ] && [ -z "$searched_at" ] && [ "$place" \> "$last_place" ] && foreground=$added last_place=$place
}

# must_stay PID: whether its exit could kill another worker.
must_stay() { [ "$1" = "$foreground" ] && [ "$running" != " $1 " ]; }

title_of() { tr '\0' ' ' 2>/dev/null <"/proc/$1/cmdline"; }

is_python() { case ${1%% *} in *python* | *pypy* | *celery*) ;; *) return 1 ;; esac; }

# is_celery TITLE CAUGHT: only Celery's main process catches INT, QUIT, USR1 and TERM but not TTIN, along
# with HUP. It leaves HUP alone at a terminal.
is_celery() {
  is_python "$1" || return 1
  [ $(($2 & 0x104206)) = $((0x4206)) ] || return 1
  case $1 in *" worker "*) ;; *) [ $(($2 & 1)) = 1 ] ;; esac
}

# is_replacement TITLE PARENT START: whether a worker's parent has started Celery again since the first search.
# It holds no task while it imports, but could take one between setting its handlers and our next search.
is_replacement() {
  case $parents in *" $2 "*) ;; *) return 1 ;; esac
  case $1 in *celery*" worker "*) ;; *) return 1 ;; esac
  is_python "$1" && [ "$2" != 0 ] && [ -n "$searched_at" ] && [ "$3" -ge $((searched_at * 100)) ]
}

# find_workers SIGNALS: adds lines as in `workers`. Sidekiq gets these signals, and Celery its warm one.
find_workers() {
  for_sidekiq=$1 for_celery=TERM
  [ -z "$REMAP_SIGTERM" ] || for_celery=INT
  for folder in /proc/[0-9]*; do
    read -r stat 2>/dev/null <"$folder/stat" || continue
    pid=${folder#/proc/}
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    # Later searches skip a fork that has run no new program (0x40), as it may have a worker's handlers.
    [ -z "$searched_at" ] || [ $(($7 & 0x40)) = 0 ] || continue
    title=$(title_of "$pid")
    case $title in
    "sidekiq "[0-9]*) case $(title_of "$2") in "sidekiq "[0-9]*) ;; *) add_worker "$pid" "${20}" "$for_sidekiq" ;; esac ;;
    *)
      if is_celery "$title" "${32}"; then
        add_worker "$pid" "${20}" "$for_celery"
      elif is_replacement "$title" "$2" "${20}"; then
        add_worker "$pid" "${20}" "TERM -early"
      fi
      ;;
    esac
  done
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
    [ -z "$rest" ] && must_stay "$pid" && continue
    [ ! -e "hook/signalled-$pid-$start" ] && is_running "$pid" "$start" &&
      send "hook/signalled-$pid-$start$early" "$signal" "$pid"
  done <"$workers"
}

stop_workers() {
  while read -r pid start signal early last seconds idle; do
    [ -n "$last" ] && is_running "$pid" "$start" || continue
    title=; read -r title 2>/dev/null <"/proc/$pid/cmdline"
    # shellcheck disable=SC2254
    case $title in
    $idle) ! must_stay "$pid" || continue ;;
    *) now && [ $((now - began)) -gt "$seconds" ] && echo >hook/forced || continue ;;
    esac
    send "hook/signalled-$pid-$start" "$last" "$pid"
  done <"$workers"
}

while kill -0 "$own" 2>/dev/null && now && [ $((now - began)) -lt "$head_start" ]; do nap; done

# The search is for a PID namespace that is not the sidecar's, since one that is could be a whole machine's.
workers=workers naps=0 foreground='' last_place='' found='' parents='' searched_at=''
if [ -n "$may_find" ] && ! any_worker_runs && read -r namespace signals <search &&
  here=$(readlink /proc/self/ns/pid) && [ "$namespace" != "$here" ]; then
  workers=hook/found-$here
  true >"$workers"
  find_workers "$signals"
  now; searched_at=$now
  ! any_worker_runs || echo "${foreground:+$running}" >hook/waiting
  marker=never naps=10
fi

# A dead sidecar would leave these behind for the next container.
rm -f ready stuck 2>/dev/null
now; echo "${own:+$((now - began))}${container:+ $container}" >>hook/drain
# Opened for reading too, or this would block while the sidecar is down.
echo 1<>hook/doorbell

while [ ! -e "$marker" ] && [ ! -e powerless ] && [ "$naps" -lt 10 ]; do nap; done
# A worker whose last signal is due gets only that one: some crash on two at once.
[ -e "$marker" ] || { stop_workers; signal_workers; }
while [ ! -e "$marker" ] && nap && any_worker_runs; do
  [ "$workers" = workers ] || { echo "${foreground:+$running}" >hook/waiting; find_workers "$signals"; }
  stop_workers
  # A sidecar that may not signal still lists the workers that start later.
  [ "$workers" = workers ] && [ ! -e powerless ] || signal_workers
done
[ "$workers" = workers ] || [ ! -s "$workers" ] || echo >hook/waiting
[ -z "$own" ] || wait "$own"
