"""Which pods are marked, with what, and how often."""

from aggregator.kubernetes.costs import PATCHES_PER_SECOND, PATIENCE_SECONDS, PatchScheduler, cost_of
from aggregator.model.pod import Pool
from aggregator.model.trigger import Registration, parse_trigger
from heartbeat.readings import Source, Tally, Task
from tests.support.records import NOW, fleet_of, snapshot, worker


def pool_of(*running, triggers=({"queue": "q"},), at=NOW, name="web-{}x"):
    workers = (
        worker(running=count, pod={"name": name.format(number)}) for number, count in enumerate(running)
    )
    registrations = [Registration(parse_trigger(each), "ns/it", NOW) for each in triggers]
    return snapshot(*workers, registrations=registrations, pools={"pool": Pool(queues=("q",))}, now=at)


def patches(pacer, fleet):
    due = pacer.due(fleet)
    for pod, cost in due:
        pacer.note(pod, cost, fleet.now)
    return {pod.name: cost for pod, cost in due}


def test_a_pod_costs_more_the_more_work_it_would_interrupt():
    def tapped(*ages, reserved=0):
        tasks = tuple(Task("work", "q", "running", age) for age in ages)
        return worker(
            source=Source.TAP, running=len(ages), tasks=tasks, tallies={"q": Tally(reserved=reserved)}
        )

    workers = [
        tapped(),
        tapped(reserved=1),
        tapped(1, 1),
        tapped(600),
        worker(running=2, idle=900),
    ]
    costs = [cost_of(each) for each in fleet_of(*workers).pods.values()]
    assert costs[0] == 0 and costs == sorted(set(costs))
    assert cost_of(*fleet_of(worker(running=None)).pods.values()) > 0


def test_nothing_is_marked_until_every_trigger_would_scale_in():
    assert patches(PatchScheduler({"ns"}), pool_of(4, 0, 1)) == {"web-0x": 3, "web-1x": 0, "web-2x": 1}
    for fleet in (
        pool_of(4, 4, 1),
        pool_of(0),
        pool_of(4, 0, 1, triggers=()),
        pool_of(4, 0, 1, triggers=({"queue": "q"}, {"queue": "q", "scaleLoadValue": "10"})),
        pool_of(4, 0, 1, name="stateful-{}"),
    ):
        assert patches(PatchScheduler({"ns"}), fleet) == {}
    assert patches(PatchScheduler({"other"}), pool_of(4, 0, 1)) == {}


def test_patches_are_few_a_second_the_busiest_first_and_none_for_no_change():
    pacer, running = PatchScheduler({"ns"}), [0] * 11 + [4]
    rounds = [patches(pacer, pool_of(*running, at=NOW + second)) for second in range(10)]
    assert list(map(len, rounds)) == [PATCHES_PER_SECOND, PATCHES_PER_SECOND, 2] + [0] * 7
    assert "web-11x" in rounds[0]


def test_a_pool_that_is_held_at_its_size_is_marked_less_often():
    pacer = PatchScheduler({"ns"})
    seconds = range(0, 2 * int(PATIENCE_SECONDS), 5)
    counts = [len(patches(pacer, pool_of(0, second % 2, at=NOW + second))) for second in seconds]
    assert sum(counts[: len(counts) // 2]) > 10 * sum(counts[len(counts) // 2 :]) > 0
