"""What the dashboard says, in Chromium, against what really happened."""

import re
import time
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from aggregator.recovery.parking import PARKED, Parked
from heartbeat.models import DrainReport, Outcome, State
from heartbeat.usage import Resources
from tests.support.crowd import Crowd, crowd_of
from tests.support.dashboard import HOSTILE, address, assert_usable, wait_for_page
from tests.support.demo import Demo
from tests.support.records import report, seen_pod

pytestmark = [pytest.mark.browser, pytest.mark.timeout(300)]


def test_the_demo_is_shown_scaling_out_and_its_reason_agrees_with_its_legend(stage, page, expect):
    response = page.goto(wait_for_page(Demo(stage, "--keep-running").address()))
    assert "default-src 'none'" in response.headers["content-security-policy"]

    expect(page.locator("#why h2")).to_have_text(re.compile(r"celery has [2-5] pods"))
    expect(page.locator("#promise")).to_contain_text(re.compile(r"worker.*target 5 s"))
    compared, ends_at = 0, time.monotonic() + 150
    while compared < 20 and time.monotonic() < ends_at:
        text = page.inner_text("#why")
        for said, shown in (
            (r"([\d.]+) tasks a second of", r"planned for\s+([\d.]+)"),
            (r"(\d+) queued task", r"queued\n(\d+)"),
        ):
            if found := re.search(said, text):
                compared += 1
                assert float(found[1]) == float(re.search(shown, text)[1]), text
        time.sleep(0.3)
    assert compared
    assert_usable(page)
    page.get_by_role("link", name="Risks", exact=True).click()
    expect(page.locator("#drains")).to_contain_text("clean", timeout=150_000)
    expect(page.locator("#verdict")).to_contain_text("No task is known to be at risk")


def test_it_helps_when_empty_shows_any_name_as_text_and_says_when_it_is_stale(stage, page, expect):
    aggregator = stage.aggregator("--no-ask-workers").ready()
    page.goto(address(aggregator))
    expect(page.locator("#promise")).to_contain_text("headroom inject")
    page.goto(address(aggregator, "?queue=mial&range=never&page=x"))
    expect(page.locator("main")).to_contain_text("There is no queue named mial")

    worker = report(node=HOSTILE, queues=(HOSTILE,), running=1)
    busy = replace(seen_pod(worker, name=HOSTILE, pool=HOSTILE).heartbeat, problems=(HOSTILE,))
    leaving = seen_pod(report(state=State.DRAINING), name="leaving", drain=DrainReport("1", 25, 5, 3))
    ended = seen_pod(
        name=f"{HOSTILE}2", state=State.STOPPED, drain=DrainReport("1", 30, 0, 0, Outcome(cut_off=1))
    )
    Crowd(stage, [busy, leaving.heartbeat, ended.heartbeat])
    task = Parked(1, HOSTILE, HOSTILE, HOSTILE, 0, "its worker was killed", HOSTILE, HOSTILE, 1, None)
    stage.redis.hset("headroom:parked", "ticket", PARKED.dump_json(task))

    for query in (
        "",
        "view=queues",
        "view=risks",
        *(f"{key}={quote(HOSTILE)}" for key in ("queue", "pool", "pod")),
        "view=pods",
    ):
        page.goto(address(aggregator, f"?{query}"))
        expect(page.locator("main section:not(#none)").first).to_contain_text(HOSTILE)
        assert page.locator("main img, main script").count() == 0
        assert_usable(page)
    expect(page.locator("#pods")).to_contain_text(re.compile(r"draining3 tasks, \d s left"))

    stage.stop_redis()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("This is stale.*Cannot read Redis"))
    expect(page.locator("#pods")).to_contain_text("leaving")
    expect(page.get_by_role("searchbox")).to_be_disabled()
    assert page.locator("nav a[href], main a[href]").count() == 0
    assert_usable(page)
    stage.restart_redis()
    expect(page.locator("#status")).to_contain_text("live")
    stage.processes.kill(aggregator.process)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_the_ordering_demo_counts_both_its_workers_and_explains_its_gain(stage, page, expect):
    page.goto(wait_for_page(Demo(stage, "--ordering", "--keep-running").address()))
    expect(page.locator(".tile", has_text=re.compile("^Ready pods")).locator("strong")).to_have_text("2")
    page.locator("#promise").get_by_role("link", name="active").click()
    expect(page.locator("#ordering")).to_contain_text(
        re.compile(r"cuts the mean time to finish a task by \d+%")
    )


def test_advice_is_shown_with_its_lines_and_a_pool_with_none_says_why(stage, page, expect):
    large = replace(report(queues=("q",)), memory_bytes=240 * 2**20)
    beat = replace(seen_pod(large, pool=HOSTILE).heartbeat, resources=Resources(memory_limit_bytes=2**28))
    Crowd(stage, [beat, *crowd_of(1, 1)])
    page.goto(address(stage.aggregator(), "?view=advice"))
    expect(page.locator("#advice-0")).to_contain_text("raise its memory limit from 256 MiB to 320 MiB")
    expect(page.locator("#advice-0 pre")).to_contain_text("limits: {memory: 320Mi}")
    expect(page.locator("#advised")).to_contain_text(re.compile("pool-000.*Too little history"))
    assert_usable(page)


def test_a_pod_that_is_not_heard_shows_its_last_tasks_and_one_that_has_gone_its_drain(stage, page, expect):
    aggregator, busy = stage.aggregator(), stage.tapped_pod().ready()
    stage.send(600, 2)
    page.goto(address(aggregator, f"?pod={busy.name}"))
    expect(page.locator("#running tbody tr")).to_have_count(2)

    stage.processes.kill(busy.sidecar)

    expect(page.locator("#running")).to_contain_text(re.compile(r"Not heard from for \d+ s"))
    expect(page.locator("#running tbody tr")).to_have_count(2)
    idle = stage.tapped_pod().ready()
    idle.delete()
    page.get_by_role("link", name="Risks").click()
    page.locator("#drains").get_by_role("link", name=idle.name).click()
    expect(page.locator("main")).to_contain_text("clean")
