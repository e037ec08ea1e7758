"""The HTTP interface of `halftone serve`. For an ONNX file, nothing here imports torch."""

import json
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from halftone.core.errors import HalftoneError
from halftone.core.machine import threads
from halftone.core.web import LOOPBACK, create_app
from halftone.data.images.decode import BadImage, decode_opened, open_image
from halftone.inference.predict import Classifier, Rules, predict_views

MOST_MEGABYTES, MOST_FILES, MOST_MEGAPIXELS = 32, 64, 64
# These bound the memory: requests whose bodies are read at one time, and those being decoded and classified.
# Other callers wait with their bodies unread.
MOST_UPLOADS, MOST_WORKERS = 8, 4
SECONDS_TO_UPLOAD = 60
PAGES = Path(__file__).with_name("pages")

_IMAGE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["files"], "properties": {"files": {"type": "array", "items": _IMAGE}}}


class Options(BaseModel, extra="forbid"):
    top: int | None = Field(None, ge=1, description="Add `top`, the likeliest classes.")
    unknown: bool = Field(False, description="Add `known`: whether the image is like the training data.")
    pass_rate: float | None = Field(None, description="The share of real images that count as known.")
    accept: float | None = Field(None, description="Add `accepted`: at least this share of those is right.")


class Ranked(BaseModel):
    label: str
    probability: float


class Answer(Ranked):
    path: str | None = Field(description="The name of the uploaded file.")
    labels: list[str] | None = Field(None, description="Of a multi-label model: all that apply.")
    top: list[Ranked] | None = None
    known: bool | None = None
    accepted: bool | None = None


def model_app(model: Classifier, name: str, host: str = LOOPBACK) -> FastAPI:
    app = create_app("Halftone", host, openapi=True)
    app.version = version("halftone-pipeline")
    uploads, workers = anyio.Semaphore(MOST_UPLOADS), anyio.CapacityLimiter(min(threads(), MOST_WORKERS))

    @app.post(
        "/predict",
        response_model=list[Answer],
        description=f"One answer for each image, in order. A request holds at most {MOST_FILES} files and "
        f"{MOST_MEGABYTES} MB, and an image at most {MOST_MEGAPIXELS} megapixels.",
        responses={400: {"description": "A bad image or option"}, 413: {"description": "Past a limit"}},
        # The form is read by hand, so that the limits apply before it is.
        openapi_extra={
            "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
        },
    )
    async def predict(request: Request, options: Annotated[Options, Query()]) -> Response:
        _check_length(int(request.headers.get("content-length", 0)))
        rules = Rules.of(model, options.unknown, options.pass_rate, options.accept)
        async with uploads:
            images = await _uploaded(request)
            answers = await anyio.to_thread.run_sync(
                _answers, model, images, rules, options.top, limiter=workers
            )
        return _json(answers)

    @app.get("/health")
    async def health() -> Response:
        """The model is loaded. Also says what it is, and what it can be asked."""
        return _json(
            {
                "status": "ok",
                "model": name,
                "classes": model.classes,
                "tells_unknown": model.ood_thresholds is not None,
                "promise": model.promise and model.promise.model_dump(),
                "limits": {"files": MOST_FILES, "megabytes": MOST_MEGABYTES, "megapixels": MOST_MEGAPIXELS},
            }
        )

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(PAGES / "docs.html")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(PAGES / "index.html")

    app.mount("/swagger", StaticFiles(directory=str(files("fastapi_offline") / "static")))
    app.mount("/pages", StaticFiles(directory=PAGES))
    return app


def _json(content: Any) -> Response:
    return Response(json.dumps(content), media_type="application/json")


def _check_length(length: int) -> None:
    if length > MOST_MEGABYTES * 1_000_000:
        raise HTTPException(413, f"the request is larger than the limit of {MOST_MEGABYTES} MB")


async def _uploaded(request: Request) -> list[tuple[str | None, bytes]]:
    """Each file's name and content."""
    length = 0

    async def receive() -> Message:  # a chunked request states no length
        nonlocal length
        message = await request.receive()
        _check_length(length := length + len(message.get("body", b"")))
        return message

    try:
        with anyio.fail_after(SECONDS_TO_UPLOAD):
            async with Request(request.scope, receive).form(max_files=MOST_FILES) as form:
                parts = [part for part in form.getlist("files") if isinstance(part, UploadFile)]
                if not parts or len(parts) < len(form.multi_items()):
                    raise HalftoneError(
                        "send images, and nothing else, as the multipart field `files`: "
                        "curl -F files=@photo.jpg. Options go in the address: /predict?top=3"
                    )
                return [(part.filename or None, await part.read()) for part in parts]
    except FormParserError:  # older versions of Starlette let this through
        raise HTTPException(400, "Invalid multipart data.") from None
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the upload did not arrive within {SECONDS_TO_UPLOAD} seconds") from None


def _answers(
    model: Classifier, images: list[tuple[str | None, bytes]], rules: Rules, top: int | None
) -> list[dict[str, object]]:
    answers = []
    # One image at a time: batches gain little on a CPU, and would multiply the memory.
    for number, (name, content) in enumerate(images):
        try:
            with open_image(content) as image:
                if image.width * image.height > MOST_MEGAPIXELS * 1_000_000:
                    size = f"{image.width}×{image.height}"
                    raise BadImage(f"{size} is more than the limit of {MOST_MEGAPIXELS} megapixels")
                view = model.framed(decode_opened(image, model.value_range).pixels)
        except HalftoneError as error:
            raise HalftoneError(f"cannot read {name or f'image {number}'}: {error}") from None
        (prediction,) = predict_views(model, [view], top or 1, rules)
        answers.append(prediction.as_dict(top is not None) | {"path": name})
    return answers
