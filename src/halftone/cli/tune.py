"""`halftone tune`"""

import json
from typing import Annotated

import typer

from halftone.core.errors import HalftoneError


def tune(
    ranges: Annotated[
        list[str] | None,
        typer.Option("--set-param", "-S", help="KEY=choice(a,b), KEY=uniform(a,b) or KEY=log(a,b)."),
    ] = None,
    variant: Annotated[str | None, typer.Option(help="Needed if params.yaml has several.")] = None,
    trials: Annotated[int, typer.Option(min=1, max=1000, help="Settings to try.")] = 9,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="How many at once.")] = 1,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=100, help="Seeds each for the winner and the baseline.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list of {experiment, params, validation}.")
    ] = False,
) -> None:
    """Search for better settings on validation. Each trial is a DVC experiment."""
    from halftone.config.data import DataParams
    from halftone.config.review import ReviewSettings
    from halftone.config.selection import Selection
    from halftone.core.markup.terminal import print_document
    from halftone.core.params import load_params, validate
    from halftone.project.tune import output
    from halftone.project.tune.search import Search
    from halftone.project.tune.space import search_space

    params = load_params()
    variants = Selection.from_params(params).variants
    review = validate(ReviewSettings, params.get("review"), "review")
    DataParams.read(params)
    if variant is None and len(variants) > 1:
        raise HalftoneError(f"params.yaml has several variants: give --variant ({', '.join(variants)})")
    variant = variant or variants[0]
    outcome = Search(params, variant, search_space(params, variant, ranges or []), jobs).run(trials, seeds)
    if as_json:
        print(json.dumps(output.as_json(outcome), indent=2))
    else:
        print_document(output.trial_table(outcome))
    print_document(output.conclusion(outcome, review.margin / 100), stderr=as_json)
