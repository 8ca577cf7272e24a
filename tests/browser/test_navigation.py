"""Getting about the dashboard in Chromium: by address, by keyboard and with the back button."""

import re

import pytest

from tests.support.crowd import Crowd, crowd_of
from tests.support.dashboard import address, assert_usable

pytestmark = [pytest.mark.browser, pytest.mark.timeout(300)]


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
