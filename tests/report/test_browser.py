import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic"]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_page_is_self_contained_and_responsive(browser, pages, task):
    url, requests, console_messages = pages[task].as_uri(), [], []
    with browser.new_page(offline=True) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(url)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (1280, 768, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            score = page.locator(".score").bounding_box()
            assert score["y"] < 600
            assert score["width"] > 250
            widths = page.locator("svg").evaluate_all("all => all.map(svg => svg.clientWidth)")
            assert len(widths) >= 4
            assert min(widths) > 250
        assert page.inner_text("h1") == "Predicting <script>price</script>"
        assert "cost in $ or $^_ <b>net</b>" in page.inner_text(".importance")
        assert "<img src=x>" in page.inner_text(".categories")
    assert (requests, console_messages) == ([url], [])
