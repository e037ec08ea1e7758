import hashlib
import random
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from halftone.core.errors import HalftoneError
from halftone.data.sources.descriptor import PinnedFile
from halftone.data.sources.fetch import RetryPolicy, fetch
from tests.data.datasets import write, write_folders

CONTENT = random.Random(0).randbytes(90_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()
QUICK = RetryPolicy(pause_seconds=0)


class Mirror(BaseHTTPRequestHandler):
    """Behaves as the requested path says."""

    def do_GET(self):
        kind = self.path.strip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((kind, start))
        body = {"page": b"<html>Sign in</html>", "corrupt": CONTENT[::-1]}.get(kind, self.server.content)
        if kind.isdigit():
            return self.send_error(int(kind))
        if kind == "silent":
            return self.server.finished.wait()
        if kind.startswith("busy") and len(self.server.requests) == 1:
            self.send_response(429)
            self.send_header("Retry-After", kind.removeprefix("busy-"))
            return self.end_headers()
        if kind in ("no-ranges", "stuck"):
            start = 0
        if start >= len(body) and kind != "page":
            return self.send_error(416)
        self.send_response(302 if kind == "moved" else 206 if start else 200)
        self.send_header("Location", "/good")
        if kind != "endless":
            self.send_header("Content-Length", "0" if kind == "moved" else str(len(body) - start))
        if kind == "labelled-gzip":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        with suppress(ConnectionError):
            self.send_body(kind, body[start:])

    def send_body(self, kind, body):
        if kind.startswith("slow"):
            for start in range(0, len(body), 9000):
                self.wfile.write(body[start : start + 9000])
                time.sleep(0.03)
        else:
            cut = {"breaks": body[:30_000], "stuck": body[:30_000], "often": body[:9000]}
            self.wfile.write({**cut, "moved": b"", "endless": body * 3}.get(kind, body))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.content, server.requests, server.finished = CONTENT, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def fetch_from(server, tmp_path):
    def run(*kinds, patience=QUICK, size=90_000):
        mirrors = [kind if "://" in kind else f"{server.url}/{kind}" for kind in kinds]
        file = PinnedFile(name="data.bin", sha256=SHA256, size=size, mirrors=mirrors)
        return fetch(file, tmp_path, patience).read_bytes()

    return run


@pytest.mark.parametrize("kind", ["good", "moved", "labelled-gzip"])
def test_a_file_is_fetched_once(server, fetch_from, kind):
    assert fetch_from(kind) == CONTENT
    server.requests.clear()
    assert fetch_from(kind) == CONTENT
    assert server.requests == []


@pytest.mark.parametrize("size", [None, len(CONTENT)])
@pytest.mark.parametrize("kind", ["404", "503", "page", "corrupt", "endless"])
def test_a_bad_mirror_gives_way_to_the_next(fetch_from, kind, size):
    assert fetch_from(kind, "good", size=size) == CONTENT


def test_a_silent_mirror_times_out(fetch_from):
    with pytest.raises(HalftoneError, match=r"silent for 0\.1 s"):
        fetch_from("silent", patience=replace(QUICK, rounds=1, timeout_seconds=0.1))


def test_a_broken_transfer_is_resumed(server, fetch_from):
    assert fetch_from("breaks") == CONTENT
    assert [start for _, start in server.requests] == [0, 30_000, 60_000]


def test_a_transfer_goes_on_while_it_makes_progress_and_no_longer(server, fetch_from, tmp_path):
    assert fetch_from("often") == CONTENT and len(server.requests) == 10
    (tmp_path / SHA256).unlink()
    with pytest.raises(HalftoneError, match="broke off"):
        fetch_from("stuck")
    assert len(server.requests) == 10 + 5


def test_retry_after_is_honoured_up_to_a_limit(server, fetch_from, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    assert fetch_from("busy-7") == CONTENT and waits == [0, 7]
    (tmp_path / SHA256).unlink()
    server.requests.clear()
    with pytest.raises(HalftoneError, match="asks to wait 9000 s"):
        fetch_from("busy-9000")


@pytest.mark.parametrize("kind", ["good", "no-ranges"])
def test_the_next_run_takes_up_the_partial_file(server, fetch_from, tmp_path, kind):
    with pytest.raises(HalftoneError, match="broke off"):
        fetch_from("stuck", patience=replace(QUICK, rounds=1))
    server.requests[:-1] = []
    assert not (tmp_path / SHA256).exists()
    assert fetch_from(kind) == CONTENT
    assert server.requests[1:] == [(kind, 30_000)]


@pytest.mark.parametrize("left", [bytes(500), CONTENT, CONTENT + b"more"], ids=["wrong", "whole", "too long"])
@pytest.mark.parametrize("suffix", ["", ".partial"])
def test_whatever_was_left_on_disk_is_verified(fetch_from, tmp_path, left, suffix):
    write(tmp_path / f"{SHA256}{suffix}", left)
    assert fetch_from("good") == CONTENT


def test_a_crawling_mirror_hands_over_what_it_sent(server, fetch_from):
    patience = replace(QUICK, crawl_seconds=0, crawl_bytes_per_second=float("inf"))
    assert fetch_from("slow", "slow-too", patience=patience) == CONTENT
    kinds, starts = zip(*server.requests, strict=True)
    assert kinds[:2] == ("slow", "slow-too")
    assert starts[1] > 0


def test_failure_names_each_mirror_and_retries_only_what_may_pass(server, fetch_from):
    with pytest.raises(HalftoneError) as refusal:
        fetch_from("404", "503", "corrupt", server.url.replace("http:", "https:"))
    for reason in ("data.bin", "HTTP 404", "HTTP 503", "wrong checksum", "REQUESTS_CA_BUNDLE"):
        assert reason in str(refusal.value)
    assert [kind for kind, _ in server.requests] == ["404", "503", "corrupt", "503", "503", "503"]


@pytest.mark.parametrize("first_mirror", ["missing.tgz", "photos.tar.gz"])
def test_a_descriptor_goes_from_its_mirrors_to_packed_data(project, server, photos, tmp_path, first_mirror):
    write_folders(photos, {"n01": 5, "n02": 5})
    server.content = Path(shutil.make_archive(tmp_path / "photos", "gztar", photos)).read_bytes()
    sha256 = hashlib.sha256(server.content).hexdigest()
    file = {"name": "set.tgz", "sha256": sha256, "mirrors": [first_mirror, f"{server.url}/good"]}
    descriptor = write(tmp_path / "set.yaml", yaml.dump({"files": [file], "classes": {"n01": "tench"}}))
    assert project.run(descriptor).classes == ["tench", "n02"]
    shutil.rmtree("data/fetched")  # as DVC does
    assert sum(project.run(descriptor).images.values()) == 10
    assert len(server.requests) == (1 if first_mirror == "missing.tgz" else 0)
