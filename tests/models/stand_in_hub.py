"""Hugging Face's hub on loopback, as far as its client needs it to download files."""

import hashlib
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        # By repository and revision: the commit, and its files.
        self.revisions = {}
        self.gated, self.failing, self.requests = set(), set(), []

    def push(self, repository, files, branch="main"):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.revisions.setdefault(repository, {}).update(dict.fromkeys((branch, commit), (commit, files)))
        return commit

    def environment(self, home):
        """That of a machine whose cache is in `home`."""
        return {
            **{"HF_ENDPOINT": self.address, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")},
            **{"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_OFFLINE": "0"},
            **{"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
        }


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        hub = self.server
        hub.requests.append(self.path)
        asked = re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", self.path)
        repository, revision, name = map(unquote, asked.groups()) if asked else (None,) * 3
        commit, files = hub.revisions.get(repository, {}).get(revision, (None, {}))
        status, error = next(
            (status, error)
            for applies, status, error in (
                (name in hub.failing, 400, ""),
                (repository in hub.gated, 401, "GatedRepo"),
                (repository not in hub.revisions, 401, "RepoNotFound"),
                (commit is None, 404, "RevisionNotFound"),
                (name not in files, 404, "EntryNotFound"),
                (True, 200, ""),
            )
            if applies
        )
        content = b"" if error or status != 200 else files[name]
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        for header, value in (("X-Repo-Commit", commit), ("X-Error-Code", error)):
            if value:
                self.send_header(header, value)
        self.end_headers()
        return content

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
