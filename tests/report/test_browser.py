import shutil

import pytest

from halftone.report.main import write_outputs
from halftone.report.results import Results
from halftone.train.diagnostics import NUMERICS_DIR
from tests.report.synthetic import AWKWARD_CLASSES, numerics_record, write_project

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")]


@pytest.mark.parametrize("count", [2, 1000])
def test_the_report_works_offline_in_a_browser(tmp_path, monkeypatch, count):
    from playwright.sync_api import sync_playwright

    monkeypatch.chdir(tmp_path)
    classes = [*AWKWARD_CLASSES, *map(str, range(count))][:count]
    selection = write_project(tmp_path, classes, ("small", "big"), 1000, compare_precisions=["fp32", "fp16"])
    numerics_record().save(NUMERICS_DIR / "small.json")
    write_outputs(Results.load(selection))
    # Alone in a folder: the page must need no other file.
    (tmp_path / "alone").mkdir()
    address = (tmp_path / "metrics/report.html").rename(tmp_path / "alone/report.html").as_uri()

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET) as browser,
    ):
        page = browser.new_page(offline=True)
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(address)
        assert (requests, messages, page.title()) == ([address], [], "Halftone report")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")

        page.get_by_text("Every class, weakest first").first.click()
        names = page.locator("details[open] > details[open] td:first-child").all_inner_texts()
        assert len(names) == count
        assert set(AWKWARD_CLASSES[:2]) <= set(names)

        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
