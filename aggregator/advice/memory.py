"""Advice on a pool's memory request and limit, and on tasks that leak."""

import math
from collections.abc import Iterator

from aggregator.advice.evidence import HISTORY_SECONDS, Evidence
from aggregator.advice.item import LEAST_GAIN, MIB, Advice, round_mib, size
from aggregator.model.usage import NEAR_LIMIT, PoolUsage
from aggregator.planner.inputs import counted
from aggregator.queues.periods import sum_of
from heartbeat.activity import OTHER
from heartbeat.kinds import KINDS

_ROOM = 1.25
"""A limit is this many times what is needed, which keeps the pool clear of the diagnosis."""
_OVERSIZED = 1.5
"""A request is lowered only if it is this many times what would do, and only on a whole day's history."""
_LEAK_BYTES, _LEAK_RUNS = 32 * MIB, 30
"""Less growth than this in one pod, or over fewer runs, is not called a leak."""
_LEAST_GROWTH_BYTES = 32 * MIB
"""A pool process may grow by at least this much before it is replaced, which costs a fork."""
_SAME_WAIT = "the wait and the pod-hours stay as they are"


def needed_bytes(evidence: Evidence, slots: int) -> float:
    """The most that a pod with so many slots would take, with its largest tasks running together."""
    if not (usage := evidence.whole.usage):
        return 0
    scale = slots / evidence.settings.slots
    fixed = min(usage.main_process_bytes or math.inf, usage.least_bytes)
    peaks, share, taken = 0.0, 0.0, 0
    all_seconds = sum(each.seconds for each in evidence.names.values()) or math.inf
    for each in sorted(evidence.names.values(), key=lambda each: -(each.peak_bytes or 0)):
        # The slots of a full pod that this name and the larger ones have, with room for chance.
        share = min(1, share + each.seconds / all_seconds)
        most = min(slots, max(1, math.ceil(slots * share + 2 * math.sqrt(slots * share * (1 - share)))))
        peaks = peaks + max(0, most - taken) * (each.peak_bytes or 0)
        taken = max(most, taken)
    return fixed + max(scale * (usage.peak_bytes - fixed), scale * (usage.least_bytes - fixed) + peaks)


def fits(evidence: Evidence, slots: int) -> bool:
    """Whether a pod with so many slots stays clear of its limit."""
    limit = evidence.settings.memory_limit_bytes
    return not limit or needed_bytes(evidence, slots) < NEAR_LIMIT * limit


def memory(evidence: Evidence) -> Iterator[Advice]:
    """Advice on a leak, or else on a request or a limit that does not fit. After a kill it may be both."""
    if usage := evidence.whole.usage:
        yield from (leaks := list(_leak(evidence, usage)))
        yield from _sizes(evidence, usage) if evidence.oom_kills or not leaks else ()


def largest_task(evidence: Evidence) -> str:
    """Which task name takes the most memory, or why that is not known."""
    terms = KINDS[evidence.kind]
    peak, (_, name) = max(
        ((each.peak_bytes or 0, key) for key, each in evidence.names.items()), default=(0, ("", ""))
    )
    if peak:
        return f"one run of {_in_words(name)} adds up to {size(peak)}, which is the most of any task"
    return (
        f"only the whole pod is measured: a {terms.task}'s own memory needs the tap, and a process to itself"
    )


def _sizes(evidence: Evidence, usage: PoolUsage) -> Iterator[Advice]:
    settings = evidence.settings
    request, limit = settings.memory_request_bytes, settings.memory_limit_bytes
    # A pod that was killed needed more than it was seen to take.
    needed = max(needed_bytes(evidence, settings.slots), _ROOM * (limit or 0) * bool(evidence.oom_kills))
    new_request = round_mib((1 + LEAST_GAIN) * usage.most_bytes)
    new_limit = round_mib(_ROOM * needed)
    is_whole_day = evidence.whole.until - evidence.whole.start >= HISTORY_SECONDS * (1 - LEAST_GAIN)
    facts = [
        f"a pod has used from {size(usage.least_bytes)} to {size(usage.peak_bytes)}",
        largest_task(evidence),
    ]
    facts += [f"it has had {counted(evidence.oom_kills, 'OOM kill')}"] * bool(evidence.oom_kills)
    is_endangered = bool(limit and needed >= NEAR_LIMIT * limit)
    if limit and is_endangered:
        new_request = max(new_request, round_mib(request or 0))
        summary = f"raise its memory limit from {size(limit)} to {new_limit:,} MiB"
        gain = 1.0
        facts += [f"with every {KINDS[evidence.kind].slot} busy, it may take {size(needed)}"]
        effect = "no pod is killed for memory"
    elif request and usage.most_bytes > (1 + LEAST_GAIN) * request:
        summary = f"raise its memory request from {size(request)} to {new_request:,} MiB"
        gain = 1 - request / usage.most_bytes
        effect = "its pods are no longer the first to be evicted when a node is short of memory"
    elif request and is_whole_day and not evidence.oom_kills and request > _OVERSIZED * new_request * MIB:
        summary = f"lower its memory request from {size(request)} to {new_request:,} MiB"
        gain = 1 - new_request * MIB / request
        effect = f"each pod leaves {size(request - new_request * MIB)} more to others"
    else:
        return
    sizes = {"request": new_request}
    if limit:  # A pool that has none is given none, since a day's history may lack its largest task.
        sizes["limit"] = max(new_request, new_limit if is_endangered else math.ceil(limit / MIB))
    yield Advice(
        "memory",
        evidence.pool,
        summary,
        facts,
        [
            "# In the worker's container:",
            "resources:",
            *(f"  {end}s: {{memory: {mib}Mi}}" for end, mib in sizes.items()),
        ],
        f"{effect}; {_SAME_WAIT}",
        round(gain, 2),
        "OOM kills" if is_endangered else "evictions" if new_request * MIB > (request or 0) else "memory",
        {f"memory_{end}_bytes": mib * MIB for end, mib in sizes.items()},
    )


def _leak(evidence: Evidence, usage: PoolUsage) -> Iterator[Advice]:
    """Advice to replace pool processes, if pods grow and some name still leaves memory behind at each run."""
    settings, names = evidence.settings, evidence.names
    if settings.recycles or not settings.slot_traits.are_processes or not names:
        return
    (queue, name), worst = max(names.items(), key=lambda item: item[1].growth_bytes)
    middle = (evidence.whole.start + evidence.whole.until) / 2
    earlier = sum_of([each for each in evidence.periods if each.until <= middle]).usage
    lately = sum_of([each for each in evidence.queues[queue] if each.until > middle]).names.get(name)
    name = _in_words(name)
    is_large = min(worst.growth_bytes, usage.most_bytes - usage.least_bytes) >= _LEAK_BYTES
    if not (is_large and worst.measured >= _LEAK_RUNS and lately and lately.measured and earlier):
        return
    each_run, limit = worst.growth_bytes / worst.measured, settings.memory_limit_bytes
    is_rising = usage.most_bytes > (1 + LEAST_GAIN) * earlier.most_bytes or usage.most_bytes > NEAR_LIMIT * (
        limit or math.inf
    )
    if not is_rising or 2 * lately.growth_bytes / lately.measured < each_run:
        return  # It levels off, as a cache does.
    # Celery may go by a process's highest size, so one large run must not be enough to replace it.
    growth = max(_LEAST_GROWTH_BYTES, _ROOM * max(each.peak_bytes or 0 for each in names.values()))
    if limit:
        growth = max(growth, (limit / _ROOM - usage.least_bytes) / settings.slots / 2)
    # A child has the main process's pages, and whatever it has loaded for itself.
    child = usage.main_process_bytes + max(0, usage.least_bytes - usage.main_process_bytes) / settings.slots
    most_mib = round_mib(child + growth)
    bound = usage.least_bytes + settings.slots * (most_mib * MIB - child + each_run)
    hourly = 3600 * worst.growth_bytes / usage.pod_seconds
    yield Advice(
        "memory",
        evidence.pool,
        f"have Celery replace its pool processes, since {name} leaks",
        [
            f"each of {worst.measured:,.0f} runs of {name} left {each_run / MIB:.2g} MiB behind, "
            f"which is {size(hourly)} an hour for a pod",
            f"a pod has grown from {size(usage.least_bytes)} to {size(usage.most_bytes)}",
        ],
        ["# In the app's Celery settings, in KiB:", f"worker_max_memory_per_child = {1024 * most_mib}"],
        f"a pod stays under about {size(bound)}; {_SAME_WAIT}",
        1.0 if limit else round(max(LEAST_GAIN, 1 - bound / (usage.most_bytes + 24 * hourly)), 2),
        "OOM kills" if limit else "memory",
        {"worker_max_memory_per_child": 1024 * most_mib, "pod_memory_bytes": round(bound)},
    )


def _in_words(name: str) -> str:
    return "one of its rarer tasks" if name == OTHER else name
