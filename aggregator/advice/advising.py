"""All the advice for one pool.

Replays take seconds of CPU, so the aggregator runs this file as a process of its own, at the lowest priority.
The evidence comes as JSON on standard input, and the advice goes to standard output.
"""

import os
import sys

from pydantic import TypeAdapter

from aggregator.advice.concurrency import concurrency
from aggregator.advice.evidence import Evidence
from aggregator.advice.item import Advice
from aggregator.advice.memory import memory
from aggregator.advice.replays import Replays
from aggregator.advice.split import split
from aggregator.advice.target import target

EVIDENCE, ADVICE = TypeAdapter(Evidence), TypeAdapter(list[Advice])


def advise(evidence: Evidence) -> list[Advice]:
    """A pool's advice. Each item is a change to the pool as it is, and leaves the others out."""
    found = list(memory(evidence))
    if not evidence.why_not_replayed:
        replays = Replays(evidence.replayed)
        found += [each for kind in (split, concurrency, target) for each in kind(evidence, replays)]
    return found


if __name__ == "__main__":
    os.nice(19)
    sys.stdout.buffer.write(ADVICE.dump_json(advise(EVIDENCE.validate_json(sys.stdin.buffer.read()))))
