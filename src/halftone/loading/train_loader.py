"""Training batches on the device, from resident or streamed data. Both give the same batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from halftone.formats.packed import PackedSplit
from halftone.loading import augment, draws, views
from halftone.loading.prefetch import Request, prefetched
from halftone.loading.timeline import Step, shares
from halftone.recipes.geometry import FittedPhase
from halftone.recipes.recipe import Recipe
from halftone.runtime.ranges import named

# Up to this size, cropping on the device without antialiasing loses little.
SMALL_IMAGE = 64


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor
    # The rows that count towards the loss.
    counted: slice
    # With mixup or CutMix: the second labels, and the first ones' weight.
    other_labels: Tensor | None = None
    weight: Tensor | None = None


class TrainLoader:
    def __init__(
        self,
        split: PackedSplit,
        recipe: Recipe,
        phases: Sequence[FittedPhase],
        seed: int,
        device: torch.device,
        resident_mb: int,
        rank: int = 0,
        workers: int = 1,
    ) -> None:
        self.split, self.recipe, self.phases, self.seed, self.device = split, recipe, phases, seed, device
        self.resident_mb, self.rank, self.workers = resident_mb, rank, workers
        small = split.info.uniform and split.info.native_size <= SMALL_IMAGE
        self.crops_on_device = recipe.augment.crop == "resized" and small
        self.crops_on_host = recipe.augment.crop == "resized" and not small
        self._resident: Tensor | None = None

    def batches(self, steps: Sequence[Step]) -> Iterator[list[Batch]]:
        """For each step, this worker's micro-batches."""
        for (epoch, phase), group in groupby(steps, lambda step: (step.epoch, step.phase)):
            yield from _EpochPart(self, epoch, self.phases[phase]).batches(list(group))

    def first_images(self, count: int) -> Tensor:
        """Normalised and not augmented, in the first epoch's order."""
        phase = self.phases[0]
        view = phase.view.model_copy(update={"input_size": phase.view.crop})
        rows, shape = draws.order(self.seed, 0, len(self.split))[:count].tolist(), (view.crop, view.crop)
        if self.is_resident(phase) and not self.crops_on_device:
            pixels = self.resident(phase)[rows]
        else:
            request = Request(rows, shape, lambda row: views.stored_view(self.split, row, view, shape))
            (pixels,) = prefetched([request], self.device)
        return augment.Normalizer(view, self.device)(pixels)

    def side(self, phase: FittedPhase) -> int:
        """Of the squares that reach the device."""
        return self.split.info.native_size if self.crops_on_device else phase.view.crop

    def is_resident(self, phase: FittedPhase) -> bool:
        return (
            not self.crops_on_host and len(self.split) * 3 * self.side(phase) ** 2 <= self.resident_mb * 2**20
        )

    def square(self, row: int, phase: FittedPhase) -> np.ndarray:
        if self.crops_on_device:
            return self.split.pixels(row)
        return views.stored_view(self.split, row, phase.view, (phase.view.crop, phase.view.crop))

    def resident(self, phase: FittedPhase) -> Tensor:
        side = self.side(phase)
        if self._resident is None or self._resident.shape[1] != side:
            self._resident = None
            request = Request(range(len(self.split)), (side, side), lambda row: self.square(row, phase))
            (self._resident,) = prefetched([request], self.device)
        return self._resident


class _EpochPart:
    """An epoch's draws, moved to the device once so that a step only slices them."""

    def __init__(self, loader: TrainLoader, epoch: int, phase: FittedPhase) -> None:
        self.loader, self.phase, self.settings = loader, phase, loader.recipe.augment
        split, seed, settings = loader.split, loader.seed, self.settings
        self.rows = draws.order(seed, epoch, len(split))
        self.padding = min(settings.padding, phase.view.crop // 2) if settings.crop == "shift" else 0
        self.mixes = bool(settings.mixup or settings.cutmix)
        self.normalize = augment.Normalizer(phase.view, loader.device)
        tables = {
            "rows": self.rows,
            "labels": split.labels[self.rows],
            "flips": draws.flips(settings, seed, epoch, self.rows),
            "shifts": draws.shifts(self.padding, seed, epoch, len(split)),
        }
        if settings.crop == "resized":
            sizes = split.index["height"][self.rows], split.index["width"][self.rows]
            self.boxes = draws.boxes(phase.min_area, seed, epoch, *sizes)
            if loader.crops_on_device:
                tables["boxes"] = self.boxes
        if settings.brightness or settings.contrast or settings.saturation or settings.hue:
            changes = torch.from_numpy(draws.colour_changes(settings, seed, epoch, len(split)))
            tables["colours"], tables["greys"] = (table.numpy() for table in augment.colour_matrices(changes))
        with named("copy"):
            self.tables = {name: torch.from_numpy(table).to(loader.device) for name, table in tables.items()}

    def batches(self, steps: list[Step]) -> Iterator[list[Batch]]:
        loader = self.loader
        parts = [
            (step, shares(step, loader.rank, loader.workers, loader.recipe.accumulation)) for step in steps
        ]
        wanted = [span for step, own in parts for share in own for span in self._spans(step, share.positions)]
        pixels = self._pixels(wanted)
        for step, own in parts:
            batches = []
            for share in own:
                spans = self._spans(step, share.positions)
                images = [self._augmented(next(pixels), span) for span in spans]
                labels = [self.tables["labels"][span] for span in spans]
                if self.mixes:
                    batches.append(self._mixed(step, images, labels, share.counted))
                else:
                    batches.append(Batch(images[0], labels[0], share.counted))
            yield batches

    def _spans(self, step: Step, own: slice) -> list[slice]:
        """An image mixes with its mirror position in the global batch, whichever worker holds that."""
        partners = slice(step.start + step.stop - own.stop, step.start + step.stop - own.start)
        return [own, partners] if self.mixes and partners != own else [own]

    def _pixels(self, spans: list[slice]) -> Iterator[Tensor]:
        if self.loader.is_resident(self.phase):
            resident = self.loader.resident(self.phase)
            return (resident.index_select(0, self.tables["rows"][span]) for span in spans)
        side = self.loader.side(self.phase)
        requests = (Request(range(span.start, span.stop), (side, side), self._read) for span in spans)
        return prefetched(requests, self.loader.device)

    def _read(self, position: int) -> np.ndarray:
        if self.loader.crops_on_host:
            return views.box_view(
                self.loader.split, self.rows[position], self.boxes[position], self.phase.view
            )
        return self.loader.square(self.rows[position], self.phase)

    def _augmented(self, pixels: Tensor, span: slice) -> Tensor:
        tables, reflect = self.tables, self.settings.pad_mode == "reflect"
        pixels = augment.flip_and_shift(
            pixels, tables["flips"][span], tables["shifts"][span], self.padding, reflect
        )
        if "boxes" in tables:
            pixels = augment.resized_crops(pixels, tables["boxes"][span], self.phase.view.crop)
        if "colours" in tables:
            pixels = augment.change_colours(pixels, tables["colours"][span], tables["greys"][span])
        return self.normalize(pixels)

    def _mixed(self, step: Step, images: list[Tensor], labels: list[Tensor], counted: slice) -> Batch:
        own, others = images[0], images[-1].flip(0)
        mix = draws.mix(self.settings, self.loader.seed, step.index, own.shape[2])
        if mix.patch is None:
            own.lerp_(others, 1 - mix.weight)
        else:
            own[(..., *mix.patch)] = others[(..., *mix.patch)]
        return Batch(own, labels[0], counted, labels[-1].flip(0), own.new_full((), mix.weight))
