from hypothesis import given
from hypothesis import strategies as st

from heartbeat.encoding import encode, heartbeat_of
from heartbeat.models import Outcome
from heartbeat.readings import Ack, Fact, Source, Task, merge, reading_from
from tests.support.records import report, seen_pod
from tests.support.stage import ROOT

KNOWN = [source for source in Source if source is not Source.UNKNOWN]


@given(st.permutations(KNOWN), st.integers(1, len(KNOWN)))
def test_each_value_comes_from_its_strongest_source_whatever_the_order(sources, how_many):
    readings = [reading_from(source, running=KNOWN.index(source)) for source in sources[:how_many]]
    strongest = min(sources[:how_many], key=KNOWN.index)
    assert merge(*readings).running == Fact(KNOWN.index(strongest), strongest)
    assert merge(*readings).queues == Fact(None, Source.UNKNOWN)


def test_a_heartbeat_carries_per_task_detail():
    heartbeat = seen_pod(report(tasks=(Task("add", "q", "running", 1.5),))).heartbeat
    assert heartbeat_of(encode(heartbeat)) == heartbeat


def test_a_stored_heartbeat_of_version_1_opens_even_with_fields_from_the_future():
    text = (ROOT / "tests/stored/heartbeat-1.json").read_text().replace('"pool":', '"novelty": 1, "pool":', 1)
    heartbeat = heartbeat_of(text)
    assert heartbeat.workers[0].reading.ack == Fact(Ack.LATE, Source.CELERY)
    assert heartbeat.drain.outcome == Outcome(requeued=2)
