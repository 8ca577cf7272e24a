import shutil

import pytest


@pytest.fixture
def page():
    """Fails its test on any script error, any breach of the page's policy, and any request to elsewhere."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, troubles = (
            browser.new_page(viewport={"width": 1280, "height": 900}, has_touch=True, timezone_id="UTC"),
            [],
        )
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and troubles.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or troubles.append(sent.url))
        yield page
        browser.close()
    assert troubles == []


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    return expect
