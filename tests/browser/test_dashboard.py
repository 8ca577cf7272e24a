"""The dashboard, in Chromium, against what really happened."""

import asyncio
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from urllib.parse import quote, urlsplit

import pytest
from msgspec.structs import replace

from aggregator.history.store import History, pool_series
from aggregator.model.history import Cause
from aggregator.queues.periods import Period
from aggregator.recovery.parking import PARKED, Parked
from headroom.local.http import get
from headroom.local.processes import wait_until
from headroom.store import open_store
from heartbeat.histogram import bucket_of
from heartbeat.models import DrainReport, Outcome, State
from heartbeat.settings import StoreSettings
from heartbeat.usage import Resources
from tests.support.crowd import Crowd, crowd_of
from tests.support.demo import Demo
from tests.support.records import report, seen_pod
from tests.support.stage import eventually

pytestmark = [pytest.mark.browser, pytest.mark.timeout(300)]

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;</script>\u202e" + "w" * 200


def address(aggregator, query=""):
    return wait_for_page(f"http://127.0.0.1:{aggregator.http_port}/{query}")


def wait_for_page(url):
    wait_until(lambda: get(urlsplit(url).port, "/")[0] == 200, "the page")
    return url


def assert_usable(page):
    """In light on a desktop and in dark on a phone: axe finds nothing, and nothing runs off the screen."""
    from axe_playwright_python.sync_playwright import Axe

    for scheme, width in (("dark", 320), ("light", 1280)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 900})
        found = Axe().run(page).response["violations"]
        assert [(each["id"], each["nodes"][0]["html"][:200]) for each in found] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(each["x"] + each["width"] <= width for each in boxes(page.locator("header nav a")))
    assert not re.search(
        r"`|(?<![\d.,])1 (pods|tasks(?! a second)|queues|warnings)|NaN|undefined", page.inner_text("main")
    )


def boxes(elements):
    return elements.evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")


def figure(page, title):
    return page.locator(
        "figure", has=page.locator("figcaption", has_text=re.compile(f"^{title}(now|[A-Z0-9])"))
    )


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


def test_it_works_behind_a_path_prefix_even_with_no_closing_slash_and_in_sidekiqs_words(stage, page, expect):
    aggregator = stage.aggregator("--watch=task=5", "--kind=sidekiq").ready()

    def strip_prefix(route):
        path = route.request.url.partition("/ops/headroom")[2]
        if "/ops/headroom" in route.request.url:
            route.fulfill(response=route.fetch(url=address(aggregator) + path.removeprefix("/")))
        else:
            route.fulfill(status=404)

    page.route("**/*", strip_prefix)
    page.goto(f"{address(aggregator)}ops/headroom", wait_until="commit")
    expect(page.locator("#why h2")).to_contain_text("task has 0 pods")
    expect(page.locator("#verdict")).to_contain_text("No job is known to be at risk")
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page).to_have_url(re.compile(r"/ops/headroom/\?view=tasks$"))
    page.unroute_all(behavior="ignoreErrors")


def test_the_focus_stays_with_its_row_when_the_rows_change_places(stage, page, expect):
    page.goto(address(stage.aggregator("--watch=a=5,b=5,c=5"), "?view=queues"))
    page.get_by_role("link", name="c", exact=True).focus()
    stage.send(0, queue="c")
    expect(page.locator("tbody a").first).to_have_text("c")
    expect(page.locator("tbody a").first).to_be_focused()


def test_a_large_fleet_is_filtered_sorted_and_paged_by_keyboard(stage, page, expect):
    aggregator = stage.aggregator("--no-ask-workers")
    Crowd(stage, crowd_of(5000, 500), every=4)
    page.goto(address(aggregator))
    expect(page.locator("#promise")).to_contain_text("1\u20138 of 500")
    assert page.locator("*").count() < 1500
    page.get_by_role("link", name="Pods", exact=True).first.press("Enter")
    pods = page.locator("#pods")
    expect(pods).to_contain_text("1\u201325 of 5,000")

    pods.get_by_role("link", name="Next").press("Enter")
    expect(pods).to_contain_text("26\u201350 of 5,000")
    page.keyboard.press("Enter")  # The focus has outlived the redrawing.
    expect(pods.locator("tbody tr").first).to_contain_text("pod-0050")
    pods.get_by_role("link", name="Pod", exact=True).press("Enter")
    expect(pods.locator("th[aria-sort]")).to_have_text("Pod")
    page.keyboard.press("Enter")
    expect(pods.locator("tbody tr").first).to_contain_text("pod-4999")
    pods.get_by_role("searchbox").press_sequentially("QUEUE-007 pod-1")
    expect(pods.locator("tbody tr")).to_have_count(2)
    page.go_back()
    expect(pods.get_by_role("searchbox")).to_have_value("")
    page.go_forward(), page.reload()
    expect(pods.locator("tbody tr")).to_have_count(2)


def test_the_ordering_demo_counts_both_its_workers_and_explains_its_gain(stage, page, expect):
    page.goto(wait_for_page(Demo(stage, "--ordering", "--keep-running").address()))
    expect(page.locator(".tile", has_text=re.compile("^Ready pods")).locator("strong")).to_have_text("2")
    page.locator("#promise").get_by_role("link", name="active").click()
    expect(page.locator("#ordering")).to_contain_text(
        re.compile(r"cuts the mean time to finish a task by \d+%")
    )


def test_several_apps_are_listed_worst_first_and_each_has_its_own_views(stage, page, expect):
    apps = f"shop: {{redis-url: '{stage.url}'}}\nforum: {{redis-url: '$(NOT_SET)', kind: sidekiq}}\n"
    (stage.folder / "apps.yaml").write_text(apps)
    Crowd(stage, crowd_of(2, 1))
    page.goto(address(stage.aggregator(f"--apps={stage.folder / 'apps.yaml'}", url="").ready()))
    expect(page.locator("#apps tbody tr")).to_have_text(
        [re.compile("^forum.*has no NOT_SET"), re.compile("^shop")]
    )
    assert_usable(page)

    page.get_by_role("link", name="shop").click()
    page.get_by_role("link", name="Queues", exact=True).click()
    expect(page.locator("#queues")).to_contain_text("queue-000")
    assert "app=shop" in page.url
    page.get_by_role("link", name="All apps").click()
    page.get_by_role("link", name="forum").click()
    expect(page.locator("#stale")).to_contain_text("NOT_SET")
    expect(page.locator("main")).not_to_contain_text("queue-000")


def test_advice_is_shown_with_its_lines_and_a_pool_with_none_says_why(stage, page, expect):
    large = replace(report(queues=("q",)), memory_bytes=240 * 2**20)
    beat = replace(seen_pod(large, pool=HOSTILE).heartbeat, resources=Resources(memory_limit_bytes=2**28))
    Crowd(stage, [beat, *crowd_of(1, 1)])
    page.goto(address(stage.aggregator(), "?view=advice"))
    expect(page.locator("#advice-0")).to_contain_text("raise its memory limit from 256 MiB to 320 MiB")
    expect(page.locator("#advice-0 pre")).to_contain_text("limits: {memory: 320Mi}")
    expect(page.locator("#advised")).to_contain_text(re.compile("pool-000.*Too little history"))
    assert_usable(page)


def test_back_returns_to_the_same_place_and_a_narrowed_list_has_only_its_own(stage, page, expect):
    Crowd(stage, crowd_of(60, 2))
    aggregator = stage.aggregator("--no-ask-workers")
    page.set_viewport_size({"width": 1280, "height": 500})
    page.goto(address(aggregator, "?view=pods"))
    expect(page).to_have_title("Pods · Headroom")
    expect(page.locator(".pager")).to_contain_text("25 of 60")  # Their first heartbeats take 2 s to come.

    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("50 of 60")
    expect(page.locator("#pods-title")).to_be_in_viewport()
    last = page.locator("#pods tbody tr a").nth(-2)
    last.focus()
    name, scrolled = last.inner_text(), page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page).to_have_title(re.compile(name))
    page.go_back()

    expect(page.get_by_role("link", name=name, exact=True)).to_be_focused()
    assert page.evaluate("scrollY") == scrolled > 0
    page.goto(address(aggregator, "?view=pods&queue=queue-001"))
    expect(page.locator(".pager")).to_contain_text("of 30")
    page.goto(address(aggregator, "?view=tasks&queue=queue-00"))
    expect(page.locator("#none")).to_contain_text("There is no queue named queue-00")
    page.get_by_role("link", name="Pods").focus()
    stage.processes.kill(aggregator.process)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("nav a", has_text="Pods")).to_be_focused()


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
