"""The top-level keys of params.yaml that choose what is trained."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from halftone.config.layers import recipe_names
from halftone.core.params import AnyCase, Params, Settings, unknown_choice, validate
from halftone.core.runs import RunName

Precision = Literal["bf16", "fp16", "tf32", "fp32"]
PRECISIONS = list(get_args(Precision))
PrecisionSetting = Literal["auto", Precision]


class Runs(Settings):
    variants: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]] = Field(min_length=1)
    """The recipes to train."""
    extra_seeds: list[NonNegativeInt] = Field(default_factory=list)
    """More seeds, each a cached stage. The summary holds their mean."""
    compare_precisions: list[str] = Field(default_factory=list)
    """Precisions at which to train every variant as well."""

    @field_validator("compare_precisions")
    @classmethod
    def _known_precisions(cls, precisions: list[str]) -> list[str]:
        for precision in precisions:
            if precision.lower() not in PRECISIONS:
                raise ValueError(unknown_choice("precision", precision, PRECISIONS))
        return precisions

    @classmethod
    def from_params(cls, params: Params) -> Self:
        return validate(cls, {key: params[key] for key in cls.model_fields if key in params})

    def seed_runs(self, variant: str) -> list[RunName]:
        """The variant's main run, then its extra seeds."""
        return [RunName(variant), *(RunName(variant, seed=seed) for seed in self.extra_seeds)]

    def precision_runs(self, variant: str) -> list[RunName]:
        return [RunName(variant, precision=precision) for precision in self.compare_precisions]

    def runs(self) -> list[RunName]:
        return [run for name in self.variants for run in self.seed_runs(name) + self.precision_runs(name)]


class Selection(Runs):
    precision: Annotated[PrecisionSetting, AnyCase] = "auto"
    """`auto` is bf16, or fp16 on a GPU without native bf16. Runs record what it became."""
    preset: Annotated[Literal["quick", "full"], AnyCase] = "quick"
    """`quick` applies each recipe's `quick` block; `full` is the recipe as published."""
    epochs: PositiveInt | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    width: PositiveFloat | None = None
    """Overrides `epochs`, `batch_size` or `width` in every variant."""
    seed: NonNegativeInt = 0
    """Decides initial weights, batch order, augmentation and dropout."""
    recipes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Changes to the shipped [recipes](#recipes), and your own."""

    @field_validator("recipes", mode="before")
    @classmethod
    def _empty_blocks(cls, recipes: Any) -> Any:
        if isinstance(recipes, dict):
            return {name: {} if block is None else block for name, block in recipes.items()}
        return {} if recipes is None else recipes

    @property
    def recipe_names(self) -> list[str]:
        """The shipped recipes and the user's."""
        return recipe_names(self.recipes)

    @model_validator(mode="after")
    def _known_and_distinct(self) -> Self:
        for variant in self.variants:
            if variant not in self.recipe_names:
                raise ValueError("variants: " + unknown_choice("variant", variant, self.recipe_names))
        lists: dict[str, list[Any]] = {
            "variants": self.variants,
            "seed and extra_seeds": [self.seed, *self.extra_seeds],
            "compare_precisions": [precision.lower() for precision in self.compare_precisions],
        }
        for key, values in lists.items():
            if repeated := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"{key}: {repeated[0]!r} is given twice")
        return self
