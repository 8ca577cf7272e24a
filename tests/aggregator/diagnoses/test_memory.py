"""A pool is named while one of its pods is near its memory limit, though only its counts have changed."""

from msgspec.structs import replace

from aggregator.diagnoses.memory import of_memory
from aggregator.model.pod import Pool
from aggregator.model.snapshot import Snapshot
from heartbeat.readings import Source
from heartbeat.usage import Resources
from tests.support.records import NOW, Edge, report, seen_pod


def test_the_warning_comes_and_goes_with_the_fullest_pod():
    edge, told = Edge(), []
    said = report(source=Source.TAP, tallies={})
    for now, used in enumerate((500, 900, 950, 600), int(NOW)):
        worker = replace(said, memory_bytes=used)
        edge.beat(seen_pod(worker, name="pod", at=now, resources=Resources(memory_limit_bytes=1000)))
        snapshot = Snapshot(now, {}, edge.fleet(now), {"pool": Pool()})
        told.append([each.problem.split()[4] for each in of_memory(snapshot)])
    assert told == [[], ["90%"], ["95%"], []]
