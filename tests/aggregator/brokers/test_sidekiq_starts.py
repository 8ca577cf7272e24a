"""Which queue gets the jobs that only Sidekiq's counters show, and that no job is counted twice."""

import json
from collections import Counter

import pytest

from aggregator.brokers.sidekiq.counters import ANY, Finished
from aggregator.brokers.sidekiq.job_list import Waiting
from aggregator.brokers.sidekiq.jobs import job_of
from aggregator.brokers.sidekiq.processes import Running
from aggregator.brokers.sidekiq.starts import Starts


class Seen:
    """Two pools, on the queues `fast` and `reports`, sampled each second."""

    def __init__(self):
        self.starts, self.now = Starts(), 1000

    def sample(self, times=1, *, left=None, running=(), finished=None):
        """Returns the starts that were counted, by queue."""
        counted = Counter()
        for _ in range(times):
            self.now += 1
            self.starts.begin(self.now)
            for queue, name in (left or {}).items():
                self.starts.add_left(queue, [Waiting(name, str(self.now), 0)], 0, at=self.now, now=self.now)
            ended = {name: Finished(jobs) for name, jobs in (finished or {}).items()}
            self.starts.add_finished(ended, Counter(running), ["fast", "reports"], may_guess=False)
            for queue, _, started, *_ in self.starts.rows:
                counted[queue] += started
        return +counted


@pytest.mark.parametrize("name", [ANY, "Short"])
def test_a_pool_that_has_gone_idle_is_not_given_the_short_jobs_of_another(name):
    seen = Seen()
    assert seen.sample(left={"reports": "Report"}) == {"reports": 1}
    assert seen.sample(finished={name and "Report": 1}) == {}
    seen.sample(30)
    assert seen.sample(10, finished={name: 2}) == {}
    seen.sample(left={"fast": "Other"}, finished={name and "Other": 1})
    assert seen.sample(20, finished={name: 2}) == {"fast": 40}


@pytest.mark.parametrize("name", [ANY, "Long"])
@pytest.mark.parametrize(("samples_late", "again"), [(1, {}), (3, {}), (40, {"reports": 1})])
def test_a_long_job_counts_once_though_its_counter_is_late_and_a_killed_one_is_forgotten(
    name, samples_late, again
):
    seen, nothing = Seen(), {ANY: 0}
    assert seen.sample(left={"reports": "Long"}) == {"reports": 1}
    seen.sample(60, running=["Long"], finished=nothing)
    seen.sample(samples_late, finished=nothing)
    seen.sample(left={"reports": "Other"}, running=["Other"])
    assert seen.sample(running=["Other"], finished={name: 1}) == again


@pytest.mark.parametrize("may_guess", [True, False])
def test_unseen_jobs_go_to_the_queue_whose_jobs_are_short_and_not_to_the_one_most_often_seen(may_guess):
    starts, counted = Starts(), Counter()

    def running(jid, queue, age):
        return Running(job_of(json.dumps({"jid": jid, "class": queue})), queue, 0, 0, age)

    for now in range(1000, 1120):
        starts.begin(now)
        jobs = [running(f"{now // 20}-{each}", "slow", now % 20 + 0.5) for each in range(3)]
        jobs += [running(str(now // 5), "quick", 0.025)] * (now % 20 < 5)
        starts.add_running(jobs, now, period_seconds=5)
        names = Counter(each.job.name for each in jobs)
        starts.add_finished({ANY: Finished(10)}, names, ["quick", "slow"], may_guess=may_guess)
        counted += starts.guessed if now >= 1030 else Counter()  # By then it has been seen twice.
    assert (counted["quick"] > 850, counted["slow"]) == (True, 0)


def test_a_backlog_that_has_been_worked_off_gets_no_share_of_another_queues_unseen_jobs():
    starts, counted = Starts(), Counter()
    for now in range(1000, 1120):
        starts.begin(now)
        backlog = [Waiting("Push", f"{now}-{each}", 990) for each in range(50 * (now < 1030))]
        starts.add_left("push", backlog, 0, at=now, now=now)
        starts.add_left("default", [Waiting("Quick", str(now), now)] * (now % 3 == 0), 0, at=now, now=now)
        job = job_of(json.dumps({"jid": f"{now}-0", "class": "Push"}))
        starts.add_running([Running(job, "push", now, 10, 0.1)] * len(backlog[:10]), now, period_seconds=5)
        starts.add_finished({ANY: Finished(len(backlog) + 2)}, Counter(), ["default", "push"], may_guess=True)
        counted += starts.guessed if now >= 1040 else Counter()
    assert counted["default"] > 9 * counted["push"]


def test_jobs_that_no_queue_can_be_given_are_noted():
    seen = Seen()
    assert (seen.sample(finished={ANY: 2}), seen.starts.unplaced_at) == ({}, seen.now)
