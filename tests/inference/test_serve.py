"""`halftone serve`, as a real process on loopback."""

import http.client
import io
import json
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import requests
from PIL import Image

from halftone import api
from halftone.data.packed import PackedSplit
from halftone.inference import server
from tests import support
from tests.support import ROOT, run

RELEASE = ROOT / "tests/formats/v2"
FILE = RELEASE / "model.onnx"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from halftone.cli import main; main()"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def serving(folder, model, code=WITHOUT_TORCH):
    (folder := folder / "work").mkdir()
    command = sys.executable, "-c", code, "serve", model, "--port", 0
    with support.server(folder, *command, env={"OMP_NUM_THREADS": "2"}, stop=signal.SIGTERM) as process:
        yield process
    assert "Traceback" not in process.log.read_text()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), FILE) as process:
        yield process


def encoded(image):
    image.save(content := io.BytesIO(), "png")
    return content.getvalue()


@pytest.fixture(scope="module")
def images():
    test = PackedSplit(RELEASE / "prepared", "test")
    return [encoded(test.image(row)) for row in range(min(len(test), 16))]


def post(process, files, **options):
    parts = [("files", part) for part in files]
    return requests.post(process.address + "predict", files=parts, params=options, timeout=60)


def test_sixteen_callers_at_once_each_get_predicts_answers(served, images):
    assert served.address.startswith("http://127.0.0.1:")
    expected = api.predict(api.load_model(FILE), images, top=3)
    assert len({answer["probability"] for answer in expected}) == len(images)

    def call(caller):
        random = np.random.default_rng(caller)
        for _ in range(5):
            rows = random.integers(len(images), size=random.integers(1, 5))
            answers = post(served, [(f"é {caller}-{row}.png", images[row]) for row in rows], top=3).json()
            for row, answer in zip(rows, answers, strict=True):
                assert answer.pop("top") == [pytest.approx(one, abs=1e-5) for one in expected[row]["top"]]
                wanted = {"path": f"é {caller}-{row}.png", **expected[row]["top"][0]}
                assert answer == pytest.approx(wanted, abs=1e-5)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(16)))
    assert requests.get(served.address + "health", timeout=60).json()["status"] == "ok"


def test_a_bad_request_is_a_4xx_that_names_the_cause(served, images):
    good = ("a.png", images[0])
    for files, options, cause in (
        ([good, ("notes.txt", b"hello")], {}, "cannot read notes.txt: not a JPEG"),
        ([("cut.png", images[0][:100])], {}, "cannot read cut.png: damaged image"),
        ([("none.png", b"")], {}, "cannot read none.png: empty file"),
        ([("huge.png", encoded(Image.new("1", (9000, 8000))))], {}, "limit of 64 megapixels"),
        ([good] * 65, {}, "Maximum number of files is 64"),
        ([], {}, "multipart field `files`"),
        ([(None, "photo.jpg")], {}, "multipart field `files`"),
        ([good], {"top": 0}, "top"),
        ([good], {"acept": 0.9}, "acept"),
        ([good], {"accept": 98}, "such as 0.98"),
        ([good], {"accept": 0.9}, "no held-out answers"),
    ):
        response = post(served, files, **options)
        assert response.status_code in (400, 422) and cause in response.text, response.text
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert requests.post(served.address + "predict", b"junk", headers=headers, timeout=60).status_code == 400


def test_a_request_past_the_limit_is_refused_before_its_body_is_sent(served):
    with closing(http.client.HTTPConnection(urlsplit(served.address).netloc, timeout=30)) as connection:
        connection.request("POST", "/predict", headers={"Content-Length": "32000001"})
        response = connection.getresponse()
        assert response.status == 413 and b"limit of 32 MB" in response.read()


def test_a_chunked_request_has_the_same_limit(served):
    head = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.png"\r\n\r\n'
    chunks, headers = iter([head, *[bytes(10**6)] * 33]), {"Content-Type": "multipart/form-data; boundary=x"}
    assert requests.post(served.address + "predict", chunks, headers=headers, timeout=60).status_code == 413


def test_callers_that_hang_up_mid_upload_leave_the_server_free(served, images):
    for _ in range(server.MOST_UPLOADS + 1):
        with closing(http.client.HTTPConnection(urlsplit(served.address).netloc, timeout=30)) as connection:
            headers = {"Content-Length": "9999", "Content-Type": "multipart/form-data; boundary=x"}
            connection.request("POST", "/predict", b"--x\r\n", headers)
    assert post(served, [("a.png", images[0])]).status_code == 200


@pytest.mark.slow
def test_memory_does_not_grow_with_the_callers(served):
    """Each image takes about 60 MB to decode, and so all of them at once would take 1.4 GB."""
    large, process, peak = encoded(Image.new("RGB", (3000, 2000))), psutil.Process(served.pid), 0
    with ThreadPoolExecutor(24) as pool:
        calls = [pool.submit(post, served, [("a.png", large)]) for _ in range(24)]
        for call in calls:
            assert call.result().status_code == 200
            peak = max(peak, process.memory_info().rss)
    assert peak < 500e6


def test_a_port_in_use_and_a_missing_model_are_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"port {port} is in use"
            in run(tmp_path, "halftone", "serve", FILE, "--port", port, check=False).stdout
        )
    assert (
        "gone.onnx not found"
        in run(tmp_path, "halftone", "serve", "gone.onnx", "--port", 0, check=False).stdout
    )


@pytest.mark.slow
def test_a_model_folder_answers_as_the_command_does(tmp_path, photo_model, photos):
    files = sorted((photos / "test").glob("*/*"))
    command = "halftone", "predict", photo_model, *files, "--json", "--unknown", "--accept", 0.5
    printed = run(tmp_path, *command).stdout
    expected = json.loads(printed[printed.index("[\n") :])
    with serving(tmp_path, photo_model, "from halftone.cli import main; main()") as process:
        answers = post(
            process, [(str(file), file.read_bytes()) for file in files], unknown=True, accept=0.5
        ).json()
    assert answers == [pytest.approx(answer, abs=1e-5) for answer in expected] and "accepted" in answers[0]


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")
def test_both_pages_work_in_a_browser_with_nothing_from_elsewhere(served, images):
    from playwright.sync_api import expect, sync_playwright

    (answer,) = api.predict(api.load_model(FILE), images[0])
    photo = {"name": "<b>a.png", "mimeType": "image/png", "buffer": images[0]}
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=quiet) as browser,
    ):
        page, addresses, messages = browser.new_page(), [], []
        page.on("request", lambda request: addresses.append(request.url))
        page.on("console", lambda message: message.type == "error" and messages.append(message.text))
        page.goto(served.address + "docs")
        page.get_by_text("/predict", exact=True).click()
        page.get_by_role("button", name="Add string item").or_(
            page.locator("input[type=file]")
        ).first.wait_for()
        if not page.locator("input[type=file]").count():
            page.get_by_role("button", name="Add string item").click()
        page.locator("input[type=file]").set_input_files(photo)
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text(f'"{answer["label"]}"', timeout=30_000)

        page.goto(served.address)
        dropped = page.evaluate_handle(
            "([name, bytes]) => { const data = new DataTransfer();"
            "data.items.add(new File([new Uint8Array(bytes)], name)); return data }",
            [photo["name"], list(images[0])],
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator("article h2")).to_have_text(answer["label"], timeout=30_000)
        assert page.locator("article .name").inner_text() == "<b>a.png" and messages == []
        page.set_input_files("#files", photo | {"buffer": b"junk"})
        expect(page.locator("article.failed")).to_contain_text("not a JPEG", timeout=30_000)
    assert all(address.startswith((served.address, "blob:", "data:")) for address in addresses)
