"""From a flat folder to a review, with the real command, DVC and a real browser."""

import json
import re
import sys
from pathlib import Path

import pytest

from benchmarks.workspace import params_with
from halftone.core.params import load_params
from tests.label.projects import CLASSES, Tab, rows, write_photos
from tests.report.test_browser import CHROMIUM, QUIET
from tests.support import run, server, small, write_params

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")]

HALFTONE = (sys.executable, "-c", "from halftone.cli import main; main()")
# The page, for a project that DVC does not manage.
WITHOUT_STAGES = "from halftone.label import main; main.run_stages = lambda: None; main.serve_page({}, False)"
PRESS_ENTER_TWICE = """async () => {
  for (const _ of [1, 2]) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
    await new Promise(requestAnimationFrame).then(() => new Promise(requestAnimationFrame));
  }
}"""

# With no frame drawn between the keys, as on a busy machine.
NAME_A_CLASS_AND_TYPE_ON = """keys => {
  document.activeElement.value = "rust";
  document.activeElement.dispatchEvent(new Event("input"));
  for (const key of keys) {
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  }
}"""


class Person:
    def __init__(self, page):
        self.page, self.problems = page, []
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("dialog", lambda dialog: self.problems.append(dialog.message))
        page.on("console", lambda line: "Content Security" in line.text and self.problems.append(line.text))

    def settle(self):
        self.page.locator("body[aria-busy=false] #saved", has_not_text="Saving").wait_for(state="attached")

    def open(self, address):
        self.page.goto(address)
        self.settle()

    def press(self, *keys):
        for key in keys:
            if key == "Enter":  # the page ignores it until there has been time to look
                self.page.wait_for_timeout(450)
            self.page.keyboard.press(key)
        self.settle()

    def files(self, selector="figure"):
        return self.page.locator(f"{selector} img").evaluate_all("images => images.map(image => image.alt)")

    def click(self, file):
        self.page.get_by_alt_text(file, exact=True).first.click()

    def new_class(self, name):
        self.press("n")
        self.page.keyboard.type(name)
        self.press("Enter")

    def label_the_rest(self, truth):
        """With the digits, as the outline moves on by itself."""
        while files := self.files("figure.cursor:not(.done)"):
            self.press(str(1 + CLASSES.index(truth[files[0]])))


@pytest.fixture
def person():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET) as browser,
    ):
        yield (person := Person(browser.new_page(viewport={"width": 1400, "height": 1200})))
        assert person.problems == []


def test_from_a_flat_folder_to_a_review(tmp_path, tiny_dinov2, person):
    truth, project, page = write_photos(tmp_path / "photos", 120), tmp_path / "shop", person.page
    run(tmp_path, *HALFTONE, "init", project, "--data", "photos")
    changes = {"recipes.probe.network.model": str(tiny_dinov2), "recipes.probe.image_size": 28}
    write_params(project, params_with(changes, load_params(project / "params.yaml")))
    corrections = project / "corrections.csv"

    with server(project, *HALFTONE, "label", "--port", "0", "--no-browser") as process:
        address = process.address
        person.open(address)
        typical, drawn = person.files(".typical"), person.files(".random")
        expected = {
            file: (truth[file], "chosen" if file in typical else "random") for file in typical + drawn
        }
        for name in CLASSES:
            for file in [file for file in typical if truth[file] == name][:3]:
                person.click(file)
            person.new_class(name)
        assert len(rows(corrections)) == 9 and page.locator("#classes .name").all_inner_texts() == list(
            CLASSES
        )
        person.label_the_rest(truth)
        person.press("Enter")
        assert rows(corrections) == expected and len(expected) == 32
        page.get_by_text("on 8 validation and test photos").wait_for()
        run(project, "dvc", "repro")
        run(project, "git", "add", "--all")
        run(
            project,
            "git",
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.com",
            "commit",
            "-m",
            "First",
        )

        # The second batch: click the exceptions, and accept the rest. One exception gets a wrong label.
        right = [
            file
            for number, name in enumerate(CLASSES, 1)
            for file in person.files(f".suggested:has(h2 kbd:text-is('{number}'))")
            if truth[file] == name
        ]
        slip, drawn = right.pop(0), person.files(".random")
        exceptions = [file for file in person.files(".suggested") if file not in right]
        assert len(right) > 12 and page.locator(".random figcaption").all_inner_texts() == [""] * 8
        for file in exceptions:
            person.click(file)
        person.press("Enter")
        slipped = truth | {slip: CLASSES[CLASSES.index(truth[slip]) - 1]}
        person.label_the_rest(slipped)
        for files, source in ((right, "chosen accepted"), (exceptions, "chosen"), (drawn, "random")):
            expected |= {file: (slipped[file], source) for file in files}
        person.press("Enter")
        assert rows(corrections) == expected and len(expected) == 64
        third_batch = person.files()

        page.get_by_role("button", name="Suspects").click()
        person.settle()
        assert person.files()[0] == slip
        page.locator("figure .other").first.click()
        person.settle()
        assert rows(corrections) == expected | {slip: (truth[slip], "chosen fixed")}
        person.press("z")
        page.reload()
        person.settle()
        assert person.files("figure:not(.done)")[0] == slip
        person.press("Shift+T")
        assert person.files() == third_batch
        for width in (1400, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "Promise.all([...document.querySelectorAll('main img')].map(image => image.decode()))"
        )
    assert rows(corrections) == expected

    run(project, "dvc", "repro")
    assert json.loads((project / "metrics/data.json").read_text())["unlabelled"] == len(truth) - 64
    review = " ".join(run(project, *HALFTONE, "review").stdout.split())
    assert "32 photos labelled." in review and re.search(r"probe [\d.]+ % [\d.]+ %", review)


def test_several_labels_the_large_view_and_a_killed_server(truth, person):
    write_params(Path(), small({"data.corrections": "corrections.csv"}))
    project, page = Path.cwd(), person.page
    with server(project, sys.executable, "-c", WITHOUT_STAGES.format(0)) as process:
        address = process.address
        person.open(address)
        first, second, third, fourth = person.files()[:4]
        page.get_by_label("Several labels a photo").check()
        person.new_class("rust")
        person.new_class("miner")
        person.press("1", "2", "ArrowRight", "2", "1", "2", "ArrowRight", "e", " ")
        assert fourth in page.locator("#large").inner_text()
        person.press("s", "Escape")
        saved = {first: "miner;rust", second: "rust", third: "[]", fourth: "unlabelled"}
        assert {file: label for file, (label, _) in rows().items()} == saved
    person.press("1")
    assert "Not saved: The server does not answer" in page.locator("#error").inner_text()
    assert person.files("figure.done") == list(saved)

    with server(project, sys.executable, "-c", WITHOUT_STAGES.format(address.split(":")[2].strip("/"))):
        page.reload()
        person.settle()
        person.press("z", "z", "z")
        assert {file: label for file, (label, _) in rows().items()} == {
            first: "miner;rust",
            second: "miner;rust",
        }


def test_the_class_dialog_takes_no_key_once_it_has_closed(truth, person):
    write_params(Path(), small({"data.corrections": "corrections.csv"}))
    with server(Path.cwd(), sys.executable, "-c", WITHOUT_STAGES.format(0)) as process:
        person.open(process.address)
        first, second = person.files()[:2]
        person.press("x", "n")
        person.page.evaluate(NAME_A_CLASS_AND_TYPE_ON, ["Enter", "Enter", " "])
        person.settle()
        assert list(rows()) == [first] and second in person.page.locator("#large").inner_text()


def test_enter_accepts_no_photo_that_nobody_has_seen(truth, person):
    Tab().label_batch(truth)
    write_params(Path(), small({"data.corrections": "corrections.csv"}))
    person.page.set_viewport_size({"width": 900, "height": 600})
    with server(Path.cwd(), sys.executable, "-c", WITHOUT_STAGES.format(0)) as process:
        address = process.address
        person.open(address)
        suggested = person.files(".suggested")
        person.page.wait_for_timeout(450)
        person.page.evaluate(PRESS_ENTER_TWICE)
        person.settle()
        assert 3 <= len(accepted := list(rows())[32:]) <= 9 and accepted == suggested[: len(accepted)]
        person.press(*["Enter"] * 5)
        assert list(rows())[32:] == suggested
