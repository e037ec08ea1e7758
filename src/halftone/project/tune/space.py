"""What a search may vary."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from halftone.config.plan import RunPlan
from halftone.config.recipe import ProbeRecipe
from halftone.config.resolve import resolve_run
from halftone.config.shipped import RECIPE_FILES
from halftone.core.errors import HalftoneError
from halftone.core.params import Params, parse_yaml, split_assignment, with_values
from halftone.core.runs import RunName

# For an optimiser that the shipped recipe of that name does not use.
USUAL_LEARNING_RATES = {"sgd": 0.1, "adam": 0.001, "adamw": 0.001, "muon": 0.24}
_SET_BY_THE_SEARCH = ("epochs", "seed", "extra_seeds", "variants", "compare_precisions")
_RANGE = re.compile(r"(choice|uniform|log)\s*\((.*)\)", re.IGNORECASE)


@dataclass(frozen=True)
class Range:
    distribution: BaseDistribution
    # Drawn by index, so that quasi-random sampling covers them all.
    choices: tuple[Any, ...] = ()

    def value(self, drawn: float) -> Any:
        if self.choices:
            return self.choices[int(drawn)]
        return drawn if isinstance(drawn, int) else float(f"{drawn:.3g}")


def search_space(params: Params, variant: str, assignments: Sequence[str]) -> dict[str, Range]:
    space: dict[str, Range] = {}
    for key, text in map(split_assignment, assignments or _usual_ranges(params, variant)):
        if key in space:
            raise HalftoneError(f"-S {key} is given twice")
        space[key] = _range(params, variant, key, text)
    return space


def _usual_ranges(params: Params, variant: str) -> list[str]:
    recipe = resolve_run(params, RunName(variant)).recipe
    if isinstance(recipe, ProbeRecipe):  # which chooses its own regularisation
        flips = "none,horizontal,both" if recipe.augment.flip == "none" else "horizontal,both"
        return [
            f"training.flip=choice({flips})",
            "training.balance=choice(none,loss)",
            "training.smoothing=choice(0,0.1)",
        ]
    optimizer, usual = recipe.optimizer, USUAL_LEARNING_RATES[recipe.optimizer.name]
    if variant in RECIPE_FILES:
        as_shipped = {"variants": [variant], "preset": params.get("preset", "quick")}
        shipped = resolve_run(as_shipped, RunName(variant)).recipe
        if not isinstance(shipped, ProbeRecipe) and shipped.optimizer.name == optimizer.name:
            usual = shipped.optimizer.lr * shipped.optimizer.lr_scale
    lr = optimizer.lr * optimizer.lr_scale
    ranges = [f"training.lr=log({min(lr, usual / 10):g},{max(lr, usual * 4):g})"]
    if decay := getattr(optimizer, "weight_decay", 0):
        ranges.append(f"training.weight_decay=log({decay / 4:g},{decay * 4:g})")
    return ranges


def _range(params: Params, variant: str, key: str, text: str) -> Range:
    if key in _SET_BY_THE_SEARCH:
        raise HalftoneError(f"-S {key}: the search sets this itself. Set it in params.yaml, where it counts")
    if not (match := _RANGE.fullmatch(text)):
        raise HalftoneError(f"-S {key}={text}: a range is choice(a,b), uniform(a,b) or log(a,b)")
    kind, values = match[1].lower(), parse_yaml(f"values: [{match[2]}]", f"-S {key}")["values"]
    if kind != "choice":
        numbers = all(type(value) in (int, float) and math.isfinite(value) for value in values)
        if len(values) != 2 or not numbers or values[0] >= values[1] or (kind == "log" and values[0] <= 0):
            above = " above 0" if kind == "log" else ""
            raise HalftoneError(f"-S {key}={text}: {kind} takes two numbers{above}, the lower first")
    elif not values:
        raise HalftoneError(f"-S {key}={text}: there is nothing to choose from")
    plans = [_plan(params, variant, key, value) for value in values]
    if len(values) > 1 and all(plan == plans[0] for plan in plans):
        raise HalftoneError(
            f"-S {key}: these values all give {variant} the same training. Keys that choose the data "
            "cannot be searched, and `halftone check` shows which a preset or `training` overrides"
        )
    if kind == "choice":
        return Range(IntDistribution(0, len(values) - 1), tuple(values))
    low, high = values
    try:
        _plan(params, variant, key, low + min(0.5, (high - low) / 2))
    except HalftoneError:  # so the key takes whole numbers
        return Range(IntDistribution(int(low), int(high), log=kind == "log"))
    return Range(FloatDistribution(low, high, log=kind == "log"))


def _plan(params: Params, variant: str, key: str, value: Any) -> RunPlan:
    try:
        plan = resolve_run(with_values(params, {key: value}), RunName(variant))
        return plan.model_copy(update={"reduced": []})
    except HalftoneError as error:
        raise HalftoneError(f"-S {key}={value}: {str(error).removeprefix('params.yaml: ')}") from None
