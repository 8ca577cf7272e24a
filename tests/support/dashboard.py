"""Opens the dashboard in a browser, and checks what every one of its pages owes a reader."""

import re
from urllib.parse import urlsplit

from headroom.local.http import get
from headroom.local.processes import wait_until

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
