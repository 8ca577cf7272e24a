"""The sidecar's reading of a journal that the tap goes on writing."""

from types import SimpleNamespace

from sidecar.celery.journals import Journals
from sidecar.tap.headroom_tap import FOLDER
from sidecar.tap.headroom_tap.journal import Journal
from sidecar.tap.headroom_tap.task import Task

FACTS = {
    **dict.fromkeys(("node", "celery_version", "transport", "pool_type"), "any"),
    "pid": 1,
    "lineage_ticks": [1],
    "ack": "early",
    "term_is_warm": True,
    "phase": "consuming",
    "queues": ["q"],
    "concurrency": 2,
    "prefetch": 2,
}


def start(tap, name):
    tap.receive(task := Task("q", "work", name, name))
    tap.start(task, SimpleNamespace(request_dict={}, delivery_info={}), name.encode())
    tap.let_go(task, is_queued_again=False)
    return task


def test_a_task_that_has_ended_since_the_look_is_not_given_its_successors_message(tmp_path):
    (tmp_path / FOLDER).mkdir()
    tap = Journal(str(tmp_path), FACTS)
    first, _ = start(tap, "first"), start(tap, "stays")
    [journal] = Journals(tmp_path / FOLDER).look()
    names = list(journal.tasks())

    tap.finish(first, "succeeded")
    start(tap, "third")

    assert [journal.message_of(name) for name in names] == [None, b"stays"]
    assert list(journal.tasks()) == names[1:]
    tap.close()
