"""`halftone label`"""

from pathlib import Path
from typing import Annotated

import typer

from halftone.core.errors import HalftoneError


def label(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes a free one.")] = 8765,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
    count: Annotated[
        int | None,
        typer.Option("--next", min=1, metavar="N", help="No page: list the N photos to label next."),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Where --next writes its list.")
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(
            "--import",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="No page: add the labels of a table or a Label Studio export to the corrections.",
        ),
    ] = None,
) -> None:
    """Label the photos that teach the model most, and fix suspect labels, in the browser."""
    if (count is None) != (csv is None):
        raise HalftoneError("--next and --csv go together, as in `halftone label --next 100 --csv next.csv`")
    from halftone.core.markup.blocks import printable
    from halftone.label.exchange import check_list_target, import_answers, write_next
    from halftone.label.main import corrections_path, open_session, serve_page

    if not (csv or export):
        return serve_page(port, not no_browser)
    if csv:
        check_list_target(csv, [corrections_path(), *filter(None, [export])])
    session = open_session()
    if export:
        print(*map(printable, import_answers(session, export)), sep="\n")
    if csv and count:
        print(*map(printable, write_next(session, count, csv)), sep="\n")
