"""Fetching one pinned file from its mirrors, resuming wherever an earlier attempt stopped."""

import math
import shutil
import sys
import time
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path

import requests
import urllib3
from filelock import FileLock
from urllib3 import HTTPResponse

from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256
from halftone.core.progress import progress
from halftone.data.sources.descriptor import PinnedFile, is_url

_TEMPORARY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


@dataclass(frozen=True)
class RetryPolicy:
    # How often in a row all mirrors may fail without any progress.
    rounds: int = 4
    # A mirror that asks for a longer wait is given up.
    longest_wait_seconds: float = 600.0
    pause_seconds: float = 1.0  # before the second round; doubles after that
    timeout_seconds: float = 20.0
    # A mirror that stays under this speed for this long gives way to the next, once.
    crawl_bytes_per_second: float = 200_000
    crawl_seconds: float = 15.0


class _MirrorFailed(Exception):
    def __init__(self, reason: str, retry_after: float = math.inf) -> None:
        """`retry_after` is in seconds. Without it, the mirror is not tried again."""
        super().__init__(reason)
        self.retry_after = retry_after


def fetch(file: PinnedFile, folder: Path, policy: RetryPolicy = RetryPolicy()) -> Path:
    """The verified file, kept in `folder` under its checksum."""
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / file.sha256
    partial = target.with_suffix(".partial")
    with FileLock(target.with_suffix(".lock")):
        if not (target.is_file() and file_sha256(target) == file.sha256):
            _try_mirrors(file, partial, policy)
            partial.replace(target)
    return target


def _try_mirrors(file: PinnedFile, partial: Path, policy: RetryPolicy) -> None:
    mirrors = list(dict.fromkeys(file.mirrors))
    failures: dict[str, _MirrorFailed] = {}
    furthest, failed_rounds, pause = 0, 0, 0.0
    patient = replace(policy, crawl_bytes_per_second=0)
    while mirrors and failed_rounds < policy.rounds:
        time.sleep(pause)
        had, asked = _size(partial), []
        for mirror in list(mirrors):
            try:
                return _fetch_verified(file, mirror, partial, policy if len(mirrors) > 1 else patient)
            except _MirrorFailed as failure:
                failures[mirror] = failure
                if failure.retry_after <= policy.longest_wait_seconds:
                    asked.append(failure.retry_after)
                else:
                    mirrors.remove(mirror)
                if mirrors:
                    print(f"{mirror}: {failure}", file=sys.stderr)
        # Only a new high counts as progress: a server that cannot resume starts again each time.
        furthest = max(furthest, had)
        failed_rounds = 0 if _size(partial) > furthest else failed_rounds + 1
        pause = max([policy.pause_seconds * 2 ** max(0, failed_rounds - 1), *asked])
        policy = patient  # after the first round a slow mirror is better than none
    reasons = "".join(f"\n  {mirror}: {failure}" for mirror, failure in failures.items())
    raise HalftoneError(
        f"could not fetch {file.name}:{reasons}\nRun the same command to resume, correct the descriptor's "
        f"`mirrors` or `sha256`, or set `dataset` to a copy that you already have"
    )


def _size(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def _retry_after(response: requests.Response) -> float:
    try:
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0


def _fetch_verified(file: PinnedFile, mirror: str, partial: Path, policy: RetryPolicy) -> None:
    resumed = False
    if is_url(mirror):
        resumed = _transfer(file, mirror, partial, policy)
    elif Path(mirror).is_file():
        shutil.copyfile(mirror, partial)
    else:
        raise _MirrorFailed("no such file")
    if (found := file_sha256(partial)) == file.sha256:
        return
    partial.unlink()
    if not resumed:
        raise _MirrorFailed(f"wrong checksum: its SHA-256 is {found}, not {file.sha256}")
    # The earlier bytes may be to blame rather than this mirror.
    _fetch_verified(file, mirror, partial, policy)


def _transfer(file: PinnedFile, url: str, partial: Path, policy: RetryPolicy) -> bool:
    """Complete `partial`. Returns whether bytes from an earlier attempt were kept."""
    start = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    print(f"Fetching {url}" + (f" from byte {start:,}" if start else ""), file=sys.stderr)
    try:
        with requests.get(url, headers=headers, stream=True, timeout=policy.timeout_seconds) as response:
            status = response.status_code
            if start and status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True
            if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                is_temporary = status >= 500 or status in _TEMPORARY
                wait, reason = _retry_after(response), f"HTTP {status} {response.reason}"
                if wait:
                    reason += f"; it asks to wait {wait:g} s"
                raise _MirrorFailed(reason, retry_after=wait if is_temporary else math.inf)
            if status == HTTPStatus.OK:
                start = 0
            _receive(file, response.raw, partial, start, policy)
            return start > 0
    except requests.exceptions.SSLError:
        raise _MirrorFailed(
            "no trusted TLS connection. Update `certifi`, or set REQUESTS_CA_BUNDLE to your CA file"
        ) from None
    except (requests.Timeout, urllib3.exceptions.TimeoutError):
        raise _MirrorFailed(f"silent for {policy.timeout_seconds:g} s", retry_after=0) from None
    except requests.ConnectionError:
        raise _MirrorFailed("cannot connect", retry_after=0) from None
    except requests.RequestException as error:
        raise _MirrorFailed(str(error)) from None
    except urllib3.exceptions.HTTPError:
        raise _MirrorFailed("the transfer broke off", retry_after=0) from None


def _receive(file: PinnedFile, body: HTTPResponse, partial: Path, done: int, policy: RetryPolicy) -> None:
    total = file.size if body.length_remaining is None else done + body.length_remaining
    if file.size not in (None, total):
        raise _MirrorFailed(f"offers {total:,} bytes, not {file.size:,}")
    window_start, window_done = time.monotonic(), done
    shown = progress(file.name, total, in_bytes=True, done=done)
    with partial.open("ab" if done else "wb") as output, shown as show:
        # read1 returns whatever has arrived, so that a trickle cannot hide in one long read.
        while block := body.read1(1 << 20):
            done += output.write(block)
            show(done)
            if total is not None and done > total:
                raise _MirrorFailed(f"sends more than {total:,} bytes")
            if (elapsed := time.monotonic() - window_start) >= policy.crawl_seconds:
                speed = (done - window_done) / elapsed
                if speed < policy.crawl_bytes_per_second and done != total:
                    raise _MirrorFailed(f"too slow ({speed / 1000:.0f} kB/s)", retry_after=0)
                window_start, window_done = time.monotonic(), done
    if total is not None and done < total:
        raise _MirrorFailed("the transfer broke off", retry_after=0)
