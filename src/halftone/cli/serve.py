"""`halftone serve`"""

import sys
from typing import Annotated

import typer

from halftone.cli.predict import Device, ModelPath, TrustCode, open_model


def serve(
    model: ModelPath,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines call it.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Answer over HTTP: POST images to /predict as multipart `files`. The API is described at /docs."""
    from halftone.core import web
    from halftone.inference.server import model_app

    with web.listen(port, host) as listener:
        classifier = open_model(model, device, trust_code)
        app = model_app(classifier, model.resolve().name, host)
        if not web.is_loopback(host):
            print(
                "warning: anyone who can reach this port can use the model: there is no login",
                file=sys.stderr,
            )
        if classifier.promise:
            print(classifier.promise, file=sys.stderr)
        print(f"Serving {model} at {web.address(listener)} (Ctrl-C stops it)", flush=True)
        web.serve(app, listener)
