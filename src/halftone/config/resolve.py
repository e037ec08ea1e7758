"""From params.yaml to the settings of one run."""

from collections.abc import Iterator

from halftone.config.data import DataSettings
from halftone.config.layers import UserRecipes, layers_of, merged
from halftone.config.plan import RunPlan
from halftone.config.recipe import AnyRecipe, Recipe, TrainedRecipe, recipe_type
from halftone.config.selection import Selection
from halftone.config.training import TrainingSettings
from halftone.core.errors import HalftoneError
from halftone.core.params import Params, leaves, overlay, unknown_choice, validate
from halftone.core.runs import RunName


def resolve_run(params: Params, run: RunName, students: tuple[str, ...] = ()) -> RunPlan:
    """`students` are the variants that led to this one through their teachers."""
    selection = Selection.from_params(params)
    if run.variant not in selection.recipe_names:
        raise HalftoneError(unknown_choice("variant", run.variant, selection.recipe_names))
    published, _ = both_presets(selection.recipes, run.variant)
    block = merged(layers_of(selection.recipes, run.variant), selection.preset == "quick")
    training = validate(TrainingSettings, params.get("training"), "training")
    block = overlay(block, training.as_recipe_keys(published))
    if isinstance(published, TrainedRecipe):
        if training.weight_decay is not None and block["optimizer"]["name"] == "muon":
            raise HalftoneError(
                f"training.weight_decay: {run.variant} trains with Muon, which has none. Leave it out of "
                f"variants, or set each recipe's optimizer.weight_decay"
            )
        block = _with_top_level_keys(block, selection, published)
    recipe = validate(type(published), block, f"recipes.{run.variant}")

    return RunPlan(
        recipe=recipe,
        precision=(run.precision or selection.precision).lower(),
        seed=selection.seed if run.seed is None else run.seed,
        image_size=validate(DataSettings, params.get("data"), "data").image_size,
        reduced=list(_reductions(recipe, published, params.get("limit"))),
        teacher=_teacher_plan(params, recipe.teacher, (*students, run.variant), selection.recipe_names),
    )


def _teacher_plan(
    params: Params, teacher: str | None, students: tuple[str, ...], names: list[str]
) -> RunPlan | None:
    """Always the teacher's main run, which a student's extra seeds and precisions share."""
    if teacher is None:
        return None
    key = f"recipes.{students[-1]}.teacher"
    if teacher not in names:
        raise HalftoneError(f"{key}: {unknown_choice('recipe', teacher, names)}")
    if teacher in students:
        cycle = " -> ".join([*students[students.index(teacher) :], teacher])
        raise HalftoneError(f"{key}: a recipe cannot be its own teacher ({cycle})")
    return resolve_run(params, RunName(teacher), students)


def _with_top_level_keys(block: Params, selection: Selection, published: TrainedRecipe) -> Params:
    block = block | selection.model_dump(include={"epochs", "batch_size", "width"}, exclude_none=True)
    if selection.epochs:
        block = overlay(block, {"stop": {"extra_epochs": 0}})
    if published.network.name == "pretrained":
        block["width"] = 1.0
    # A quick block's own schedule needs no length unless it stretches.
    if published.schedule_epochs != block["schedule"]["epochs"] == block["epochs"]:
        block = overlay(block, {"schedule": {"epochs": None}})
    return block


def both_presets(recipes: UserRecipes, name: str) -> tuple[AnyRecipe, AnyRecipe]:
    """The recipe under the full and the quick preset, before `training` and the top-level keys."""
    layers = layers_of(recipes, name)
    full, quick, key = merged(layers, quick=False), merged(layers, quick=True), f"recipes.{name}"
    return validate(recipe_type(full), full, key), validate(recipe_type(quick), quick, f"{key}.quick")


def teachers_of(params: Params, variant: str) -> list[str]:
    """The variant's teacher, that one's teacher and so on, in the order in which they must be trained."""
    teacher = resolve_run(params, RunName(variant)).recipe.teacher
    return [*teachers_of(params, teacher), teacher] if teacher else []


def quick_keys(params: Params, variant: str) -> list[str]:
    """The recipe's keys that the quick preset overrides in this run."""
    selection = Selection.from_params(params)
    keys: list[str] = []
    for layer in layers_of(selection.recipes, variant) if selection.preset == "quick" else []:
        overridden = dict(leaves(layer))
        keys = [key for key in keys if key not in overridden] + list(dict(leaves(layer.get("quick", {}))))
    return list(dict.fromkeys(keys))


def _reductions(recipe: Recipe, published: Recipe, limit: object) -> Iterator[str]:
    if isinstance(recipe, TrainedRecipe) and isinstance(published, TrainedRecipe):
        if recipe.epochs < published.epochs:
            yield f"{recipe.epochs} of {published.epochs} epochs"
        if recipe.width < published.width:
            yield f"width {recipe.width:g}"
        if recipe.batch_size < published.batch_size:
            yield f"batch {recipe.batch_size}, not {published.batch_size}"
    if recipe.image_size < published.image_size:
        yield f"{recipe.image_size} px, not {published.image_size}"
    if limit is not None:
        yield f"at most {limit} images a split"
