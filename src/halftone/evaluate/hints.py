"""Likely causes of a result that is little better than guessing, or far below what training promised."""

from halftone.config.recipe import Recipe, TrainedRecipe
from halftone.data.loader.geometry import MOST_CROP_LOSS
from halftone.data.packed import DatasetInfo
from halftone.evaluate.run_record import Scores
from halftone.metrics import METRICS, headline
from halftone.models.model_card import ModelCard
from halftone.models.training_record import EpochRow, TrainingRecord
from halftone.task import TASKS

# Near chance is within this share of the way from chance to 100 %. With two classes, luck goes further.
NEAR_CHANCE, NEAR_CHANCE_OF_TWO = 0.15, 0.4
# A score has fallen if it lost this much, and at least this many images.
LARGE_FALL, LEAST_IMAGES = 0.1, 5


def rounding_hint(
    in_fp32: dict[str, float], training: TrainingRecord, card: ModelCard, data: DatasetInfo
) -> str | None:
    """Training validates in its own precision, so it cannot see that a network needs that rounding."""
    name = headline(TASKS[data.task])
    kept = [row.metrics("val") for row in training.history if row.epoch == training.kept_epoch]
    promised = (kept[0] if kept else training.start or {}).get(name)
    if card.precision == "fp32" or training.head_decays or promised is None or name not in in_fp32:
        return None
    if promised - in_fp32[name] < max(LARGE_FALL, LEAST_IMAGES / data.images["val"]):
        return None
    return (
        f"Train in fp32, because this network depends on the rounding of {card.precision}: its validation "
        f"{METRICS[name].label} was {promised:.0%} in training, and is {in_fp32[name]:.0%} in fp32, "
        "which testing and prediction use."
    )


def hints(
    scores: Scores, last: EpochRow, recipe: Recipe, card: ModelCard, data: DatasetInfo, rounding: str | None
) -> list[str]:
    found = [rounding] if rounding else _near_chance(scores, last, recipe, card, data)
    fell = (last.metric("train", "top1") or 0) - scores.top1 > 2 * LARGE_FALL
    if fell and recipe.network.name == "resnext" and recipe.network.stem_kernel == 1:
        found.insert(
            0, "If the images are grey, the 1×1 stem is unstable: set the network's stem_kernel to 3."
        )
    return found


def _near_chance(
    scores: Scores, last: EpochRow, recipe: Recipe, card: ModelCard, data: DatasetInfo
) -> list[str]:
    present = [images for images in scores.per_class.images if images]
    if len(present) < 2:
        return []
    if card.multi_label:
        name, chance = "map", sum(present) / len(present) / scores.images
    else:
        name, chance = "balanced_top1", 1 / len(present)
    reach = NEAR_CHANCE_OF_TWO if len(present) == 2 else NEAR_CHANCE
    # A model that has learnt nothing can still be lucky at its best checkpoint.
    unlearnt = (last.metric("train", "top1") or 1) < chance + NEAR_CHANCE / 2 * (1 - chance)
    if (value := getattr(scores, name)) < chance + reach * (1 - chance):
        found = [f"The test {METRICS[name].label} of {value:.0%} is near chance, which is {chance:.0%}."]
    elif unlearnt and last.epoch > 1 and not card.multi_label:
        found = [f"Training's top-1 stayed near chance, which is {chance:.0%}."]
    else:
        return []
    if not card.multi_label and (commonest := max(present) / scores.images) > chance + NEAR_CHANCE / 2:
        found.append(f"Always giving the commonest class scores a top-1 of {commonest:.1%}.")
    if recipe.augment.flip != "none" or recipe.augment.flip_vertical:
        found.append("Training mirrors the images. If that swaps your classes, set training.flip=none.")
    if recipe.augment.rotate or recipe.augment.randaugment:
        found.append(
            "If direction or colour tells your classes apart, set training.rotate and randaugment to 0."
        )
    if data.crop_loss > MOST_CROP_LOSS and not card.preprocessing.squash:
        found.append(f"The crop loses {data.crop_loss:.0%} of these long images: set training.fit=whole.")
    if recipe.balance == "none" and max(present) > 5 * min(present):
        found.append("Some classes are rare, and may be ignored: set training.balance=loss.")
    if isinstance(recipe, TrainedRecipe):
        found.append("More epochs or another training.lr may help, and the probe recipe needs neither.")
    return [*found, "Check in metrics/audit/files.csv that the labels belong to their files."]
