"""What `halftone tune` prints."""

from halftone.core.markup.blocks import Block, Code, Heading, paragraph, table, warning
from halftone.core.markup.numbers import percent
from halftone.project.tune.experiments import Experiment
from halftone.project.tune.search import Outcome
from halftone.review.comparison import Comparison
from halftone.review.document import verdicts


def as_json(outcome: Outcome) -> list[dict[str, object]]:
    return [
        {
            "experiment": trial.name if trial.results else None,
            "params": trial.params,
            "validation": trial.validation(outcome.metric),
            "epochs": trial.epochs,
            "error": trial.error,
        }
        for trial in outcome.trials
    ]


def trial_table(outcome: Outcome) -> list[Block]:
    def row(trial: Experiment) -> dict[str, str | None]:
        score = trial.validation(outcome.metric)
        shown = f"{score:.4f}" if score and outcome.metric == "loss" else percent(score)
        return {
            "Experiment": trial.name,
            **{key: str(trial.params.get(key, "as it is")) for key in outcome.trials[0].params},
            "Epochs": str(trial.epochs),
            f"Validation {outcome.metric}": shown,
            "Remark": trial.error,
        }

    rows = [row(trial) for trial in (*outcome.trials, outcome.baseline)]
    return [Heading("Trials, best first"), table(rows, ("Remark",))]


def conclusion(outcome: Outcome, margin: float) -> list[Block]:
    winner, baseline = outcome.trials[0], outcome.baseline
    cost = paragraph("Epochs: {:,} for the search, and {:,} for the last comparison.".format(*outcome.epochs))
    if winner.results is None:
        return [cost, warning("Every trial failed at full length.")]
    apply = Code(f"dvc exp apply {winner.name}")
    keep = paragraph(apply, " takes these values, and cuts ", Code("variants"), " down to this one.")
    if baseline.results is None:
        return [cost, warning(f"The baseline failed: {baseline.error}"), keep]
    # Validation chose the winner, and cross-validation would score on it too.
    comparison = Comparison.of(baseline.results, winner.results, margin, test_only=True)
    new, old = (each.validation(outcome.metric) or 0 for each in (winner, baseline))
    if comparison.failing or (new >= old if outcome.metric == "loss" else new <= old):
        keep = paragraph("The search found nothing better. Keep your settings.")
    heading = Heading("The winner against the baseline, on seeds that the search did not use")
    return [heading, *verdicts(comparison), cost, keep]
