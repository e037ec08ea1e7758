"""`halftone review`"""

import json
from enum import StrEnum
from typing import Annotated

import typer

from halftone.core.errors import HalftoneError


class Gate(StrEnum):
    WORSE = "worse"
    STALE = "stale"


def review(
    a: Annotated[
        str, typer.Argument(help="The baseline: a Git revision, a DVC experiment or `workspace`.")
    ] = "HEAD",
    b: Annotated[str, typer.Argument(help="What to compare with it.")] = "workspace",
    markdown: Annotated[bool, typer.Option("--md", help="Print Markdown, for a pull request.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; changes are fractions.")] = False,
    fail_on: Annotated[
        list[Gate] | None,
        typer.Option(
            case_sensitive=False, help="Exit with 1 if a variant is worse, or B's metrics are stale."
        ),
    ] = None,
) -> None:
    """Say whether accuracy really changed between two revisions or experiments."""
    # Imported here, so that the other commands and --help do not wait for scipy.
    from halftone.config.review import ReviewSettings
    from halftone.core.markup.markdown import to_markdown
    from halftone.core.markup.terminal import print_document
    from halftone.core.params import load_params, validate
    from halftone.data.data_report import DATA_REPORT_FILE, DataReport
    from halftone.project.plan.provenance import changes_not_run
    from halftone.review import document as presentation
    from halftone.review.comparison import Comparison
    from halftone.review.results import NoResults, RevisionResults
    from halftone.review.revisions import Revision

    if markdown and as_json:
        raise HalftoneError("give --md or --json, not both")
    settings = validate(ReviewSettings, load_params().get("review"), "review")
    first, second = Revision.find(a), Revision.find(b)
    after = RevisionResults.load(second, changes_not_run(second))
    try:
        comparison = Comparison.of(
            RevisionResults.load(first, changes_not_run(first)), after, settings.margin / 100
        )
    except NoResults:
        comparison = None
    if comparison:
        document = presentation.as_document(comparison)
    else:
        document = presentation.first_results(a, first.parsed(DataReport, DATA_REPORT_FILE), after)

    if as_json:
        print(json.dumps(presentation.as_json(comparison) if comparison else {}, indent=2, allow_nan=False))
        print_document(presentation.warnings(comparison) if comparison else document, stderr=True)
    elif markdown:
        print(to_markdown(document), end="")
    else:
        print_document(document)

    offenders = {Gate.WORSE: comparison.failing if comparison else [], Gate.STALE: list(after.stale)}
    failed = [gate for gate in Gate if gate in (fail_on or []) and offenders[gate]]
    for gate in failed:
        typer.echo(f"--fail-on {gate}: failed for {', '.join(offenders[gate])}", err=True)
    if failed:
        raise typer.Exit(1)
