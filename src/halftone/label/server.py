"""The labelling page's HTTP interface."""

from dataclasses import dataclass, field
from pathlib import Path

from fastapi import FastAPI, HTTPException, Response

from halftone.core.files import json_sha256
from halftone.core.web import create_app
from halftone.label import pages
from halftone.label.corrections_file import Row
from halftone.label.learner import Score
from halftone.label.pages import Json
from halftone.label.session import Answer, Session, View

STATIC_DIR = Path(__file__).with_name("static")
# Given here, since Python's own table follows the system's, which on Windows may take scripts for plain text.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@dataclass
class PageRequest:
    view: View
    passed: list[str] = field(default_factory=list)


@dataclass
class Answers:
    view: View
    answers: list[Answer]


@dataclass
class Undo:
    file: str
    seen: Row | None
    restore: Row | None


def label_app(session: Session) -> FastAPI:
    app = create_app("Halftone labelling")
    by_id = {image_id: number for number, image_id in enumerate(session.photos.ids.tolist())}
    static = {file.name: file for file in STATIC_DIR.iterdir() if file.suffix in MEDIA_TYPES}

    @app.get("/api/project")
    def project() -> Json:
        # The browser keeps the classes' keys and the open batch under these. Projects may share a port.
        folder, photos = Path.cwd(), session.photos
        key = json_sha256([str(folder), session.given.label_column])[:16]
        data = json_sha256([key, photos.names, photos.splits, photos.ids.tolist()])[:16]
        return {"name": folder.name, "key": key, "data": data, "corrections": str(session.file.path)}

    @app.post("/api/page")
    def page(request: PageRequest) -> Json:
        return pages.page(session, request.view, request.passed)

    @app.post("/api/state")
    def state(files: list[str]) -> Json:
        return pages.state(session, files)

    @app.get("/api/score")
    def score() -> Score | None:
        return session.score(session.labels())

    @app.post("/api/answers")
    def answer(request: Answers) -> Json:
        session.answer(request.view, request.answers)
        return pages.state(session, [one.file for one in request.answers])

    @app.post("/api/undo")
    def undo(changes: list[Undo]) -> Json:
        session.restore({one.file: one.seen for one in changes}, {one.file: one.restore for one in changes})
        return pages.state(session, [one.file for one in changes])

    @app.get("/images/{image_id}")
    def image(image_id: str, large: bool = False) -> Response:
        """By the id of its pixels, so that no request names a path."""
        if image_id not in by_id:
            raise HTTPException(404, "no such photo")
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(session.photos.jpeg(by_id[image_id], large), media_type="image/jpeg", headers=headers)

    @app.get("/")
    @app.get("/{name}")
    def static_file(name: str = "index.html") -> Response:
        if name not in static:
            raise HTTPException(404, "no such page")
        file = static[name]
        return Response(file.read_bytes(), 200, {"Cache-Control": "no-cache"}, MEDIA_TYPES[file.suffix])

    return app
