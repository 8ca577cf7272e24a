"""The dashboard's charts, in Chromium, against what really happened."""

import asyncio
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from aggregator.history.store import History, pool_series
from aggregator.model.history import Cause
from aggregator.queues.periods import Period
from headroom.store import open_store
from heartbeat.histogram import bucket_of
from heartbeat.settings import StoreSettings
from tests.support.crowd import Crowd, crowd_of
from tests.support.dashboard import address, assert_usable
from tests.support.stage import eventually

pytestmark = [pytest.mark.browser, pytest.mark.timeout(300)]


def figure(page, title):
    return page.locator(
        "figure", has=page.locator("figcaption", has_text=re.compile(f"^{title}(now|[A-Z0-9])"))
    )


def test_a_pods_tasks_a_miss_a_failing_name_and_a_loss_are_shown_as_they_happened(stage, page, expect):
    aggregator = stage.aggregator("--watch=celery=1").ready()
    pod = stage.tapped_pod("-c 1", env={"APP_TASK_NAMES": "slow"}, grace=900).ready()
    stage.send(2, 5), stage.send("not a number")
    [task_id] = stage.send(600, task="slow")
    page.goto(address(aggregator, "?view=pods"))
    page.get_by_role("link", name=pod.name).click()
    expect(page.locator("#running tbody tr").first).to_have_text(re.compile(f"slow{task_id}celery.running"))
    [age] = re.findall(r"(\d+) s", page.inner_text("#running td.number"))
    assert int(age) == pytest.approx(time.time() - stage.ledger.entries("started")[-1].at, abs=4)
    assert_usable(page)

    page.get_by_role("link", name="Tasks", exact=True).click()
    page.get_by_role("link", name="Failures").click()
    expect(page.locator("#tasks tbody tr").first.locator("[data-title=Failures]")).to_have_text("1")
    assert_usable(page)
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#promise tbody")).to_contain_text("over target now")
    eventually(
        lambda: (
            float(re.search(r"([\d.]+) s / target 1 s", page.inner_text("#promise"))[1])
            == pytest.approx(max(stage.ledger.waits()), abs=1.5)
        ),
        True,
    )
    expect(figure(page, "Wait").locator(".miss")).not_to_have_count(0)
    expect(page.locator("#verdict")).to_contain_text("No task is known")

    plain = stage.pod("-c 1 -Q other").ready()
    stage.send(600, queue="other")
    eventually(lambda: plain.values("running", "ack"), [[1, "early"]])
    stage.processes.kill(plain.worker)
    expect(page.locator("#verdict")).to_contain_text("Tasks were lost")
    expect(page.locator("#verdict")).to_contain_text(aggregator.diagnoses()["lost"][:30])
    expect(page.locator(".tile.bad")).to_contain_text("Faults")
    assert_usable(page)


def store_a_day(stage, missed_at):
    """A day of a pool with 4 pods and a target of 10 s, which it missed for five minutes."""

    async def store():
        async with open_store(StoreSettings(redis_url=stage.url)) as state:
            for start in range(missed_at - 14 * 3600, missed_at + 8 * 3600, 60):
                is_late = missed_at <= start < missed_at + 300
                period = Period(
                    start,
                    start + 60,
                    60,
                    waits={bucket_of(90 if is_late else 2): 100},
                    judged=100,
                    target_seconds=10,
                )
                period.late, period.causes, period.pod_seconds, period.peak_pods = (
                    100 * is_late,
                    {Cause.MAXIMUM: 1},
                    240,
                    4,
                )
                await History(state).close_minutes({pool_series("pool-000"): period})

    with ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop.
        thread.submit(asyncio.run, store()).result()


def test_last_night_has_an_address_clock_times_and_its_miss_and_is_read_by_keyboard(stage, page, expect):
    missed_at = int(time.time() - 9 * 3600) // 900 * 900
    store_a_day(stage, missed_at)
    Crowd(stage, crowd_of(4, 1))
    page.goto(address(stage.aggregator("--no-ask-workers", "--watch=queue-000=10")))
    expect(page.locator("#promise tbody tr")).to_have_text(re.compile(r"pool-000.*kept.*99\.6%88(\.\d)?4$"))

    page.get_by_role("link", name="pool-000").click()
    page.get_by_role("link", name="Day", exact=True).click()
    expect(page.locator("#misses tbody tr")).to_have_text(re.compile("at its maximum500"))
    expect(figure(page, "Wait").locator(".cause")).to_have_text("at its maximum")
    expect(figure(page, "Wait").locator(".tick").first).to_have_text(re.compile(r"\d\d:00"))
    assert_usable(page)
    slider, read = figure(page, "Wait").get_by_role("slider"), set()
    for _ in range(70):
        slider.press("ArrowLeft")
        read.add(slider.get_attribute("aria-valuetext").partition(", p95 ")[2].split(",")[0])
    assert read >= {"2.1 s", "87.5 s", "unknown"}  # The histogram's values for 2 and 90.

    page.go_back()
    expect(page.locator("#misses")).to_have_count(0)
    page.go_back()
    expect(page.locator("#promise")).to_be_visible()
    page.go_forward(), page.go_forward(), page.reload()
    expect(page.get_by_role("link", name="Day", exact=True)).to_have_attribute("aria-current", "true")

    box = figure(page, "Wait").get_by_role("slider").bounding_box()
    touch = {"pointerType": "touch", "clientX": box["x"] + 20, "bubbles": True}
    slider.dispatch_event("pointermove", touch)
    expect(page.locator(".when").first).not_to_have_text("now")
    slider.dispatch_event("pointercancel", touch)  # As when the finger begins to scroll.
    expect(page.locator(".when").first).to_have_text("now")


def test_an_outage_is_a_gap_and_the_forecast_lies_ahead_of_now(stage, page, expect):
    first = stage.aggregator("--watch=mail=5").ready()
    eventually(lambda: stage.redis.exists("headroom:timeline:mail"), 1)
    time.sleep(6)
    stage.processes.kill(first.process)
    time.sleep(20)
    page.goto(address(stage.aggregator("--watch=mail=5"), "?queue=mail"))
    expect(figure(page, "Tasks").locator(".drawing .trace.first")).to_have_count(2)

    def with_a_schedule(route):
        """One takes a quarter of an hour to learn."""
        view = route.fetch().json()
        run = {"start_at": 200, "at": 260, "until": 400}
        run = {name: view["now"] + seconds for name, seconds in run.items()} | {
            "period_seconds": 3600,
            "tasks": 612,
            "pods": 24,
        }
        route.fulfill(json=view | {"subject": view["subject"] | {"coming": [run]}})

    page.route("**/view?*", with_a_schedule)
    expect(page.locator(".why")).to_contain_text(
        re.compile(r"about 610 tasks at \d\d:\d\d UTC, with 24 pods")
    )
    pods = figure(page, "Pods").locator(".drawing")
    assert pods.locator(".area.third").bounding_box()["x"] > pods.locator(".ahead").bounding_box()["x"]
    page.unroute_all(behavior="ignoreErrors")


def test_no_chart_draws_the_time_in_which_the_aggregator_was_frozen(stage, page, expect):
    aggregator = stage.aggregator("--watch=celery=5")
    stage.tapped_pod().ready()
    aggregator.ready()
    eventually(lambda: stage.redis.exists("headroom:timeline:celery"), 1)
    time.sleep(10)
    frozen_at = time.time()
    aggregator.process.send_signal(signal.SIGSTOP)
    time.sleep(40)
    aggregator.process.send_signal(signal.SIGCONT)

    for query in ("pool=pod", "queue=celery"):
        page.goto(address(aggregator, f"?{query}"))
        expect(figure(page, "Pods").locator(".drawing .trace.first")).to_have_count(2)
        periods = page.request.get(address(aggregator) + f"view?{query}").json()["past"]["periods"]
        [(since, until)] = [(a["until"], b["at"]) for a, b in pairwise(periods) if a["until"] < b["at"]]
        assert (since - frozen_at, until - frozen_at) == (pytest.approx(0, abs=7), pytest.approx(45, abs=10))
