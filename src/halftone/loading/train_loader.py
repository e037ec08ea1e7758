"""Training batches. The host fills buffers that never move; the device builds each batch from them.

So a captured step can build its own batch. Resident and streamed data give the same batches.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from halftone.config.geometry import SMALL_IMAGE, FittedPhase
from halftone.config.recipe import Recipe
from halftone.formats.packed import PackedSplit
from halftone.loading import augment, crops, distortions, sampling
from halftone.loading.prefetch import Request, prefetched
from halftone.loading.timeline import Share, Step, Timeline, shares
from halftone.runtime.device import upload
from halftone.runtime.ranges import profile_range
from halftone.tasks.balance import class_weights, image_shares
from halftone.tasks.classification import Batch


class TrainLoader:
    def __init__(
        self,
        split: PackedSplit,
        recipe: Recipe,
        timeline: Timeline,
        seed: int,
        device: torch.device,
        resident_mb: int,
        rank: int = 0,
        workers: int = 1,
    ) -> None:
        self.split, self.timeline, self.seed, self.device = split, timeline, seed, device
        self.settings, self.phases = recipe.augment, timeline.phases
        self.shares = partial(shares, rank=rank, workers=workers, accumulation=recipe.accumulation)
        small = split.info.uniform and split.info.native_size <= SMALL_IMAGE
        self._crops_on_device = recipe.augment.crop == "resized" and small
        self._crops_on_host = recipe.augment.crop == "resized" and not small
        self._mixes = bool(recipe.augment.mixup or recipe.augment.cutmix)
        self._shares = image_shares(split.targets) if recipe.balance == "sampling" else None
        self._class_weights = None
        if recipe.balance == "loss":
            weights = class_weights(split.targets, len(split.info.classes))
            self._class_weights = upload(torch.from_numpy(weights), device)
        self._normalizers = [augment.Normalizer(phase.view, device) for phase in self.phases]
        phase_by_side = {self._side(phase): phase for phase in self.phases}
        size = sum(len(split) * 3 * side**2 for side in phase_by_side)
        self.is_resident = not self._crops_on_host and size <= resident_mb * 2**20

        self.draws = lru_cache(maxsize=2)(self._draw)
        # By position in the epoch's order.
        self._draws = {name: torch.empty_like(table, device=device) for name, table in self.draws(0).items()}
        # By slot, which counts the steps that were fed.
        self._starts = torch.zeros(timeline.most_steps(), dtype=torch.long, device=device)
        self._mixing = torch.zeros(timeline.most_steps(), len(sampling.Mix._fields), device=device)
        # The whole split by its squares' side, or else one step's images by (phase, batch size).
        self._resident: dict[int, Tensor] = {}
        self._staged: dict[tuple[int, int], Tensor] = {}
        if self.is_resident:
            for side, phase in phase_by_side.items():
                request = Request(range(len(split)), (side, side), partial(self._square, phase))
                self._resident[side] = next(prefetched([request], torch.device("cpu"))).to(device)

    def feed(self, steps: Sequence[Step]) -> Iterator[Step]:
        """The host's part. Yields each of one epoch's `steps` once its data is queued for the device."""
        draws = self.draws(steps[0].epoch)
        with profile_range("copy"):
            for name, table in draws.items():
                upload(table, self.device, into=self._draws[name])
            upload(torch.tensor([step.start for step in steps]), self.device, into=self._starts[: len(steps)])
            if self._mixes:
                mixes = [self._mix(step) for step in steps]
                upload(torch.tensor(mixes), self.device, into=self._mixing[: len(steps)])
        if self.is_resident:
            yield from steps
            return
        requests = (self._request(step, draws) for step in steps)
        for step, pixels in zip(steps, prefetched(requests, self.device), strict=True):
            if (step.phase, step.size) not in self._staged:
                self._staged[step.phase, step.size] = torch.empty_like(pixels, device=self.device)
            with profile_range("copy"):
                upload(pixels, self.device, into=self._staged[step.phase, step.size])
            yield step

    def batch(self, slot: Tensor, phase: int, size: int, share: Share) -> Batch:
        """The device's part: a micro-batch of the step that was fed as number `slot`."""
        images, labels = self._augmented(slot, phase, size, share.positions)
        if not self._mixes:
            return Batch(images, labels, share.counted, class_weights=self._class_weights)
        partners = _partners(share.positions, size)
        others = (
            (images, labels) if partners == share.positions else self._augmented(slot, phase, size, partners)
        )
        mix = self._mixing.index_select(0, slot)[0]
        images = augment.mixed(images, others[0].flip(0), mix[1], mix[2:])
        return Batch(images, labels, share.counted, others[1].flip(0), mix[0], self._class_weights)

    def batches(self, steps: Sequence[Step]) -> Iterator[list[Batch]]:
        """Both parts: for each step, this worker's micro-batches."""
        for number, step in enumerate(self.feed(steps)):
            slot = torch.full((1,), number, device=self.device)
            yield [self.batch(slot, step.phase, step.size, share) for share in self.shares(step.size)]

    def first_images(self, count: int) -> Tensor:
        """Normalised and not augmented, in the first epoch's order."""
        view = self.phases[0].view.model_copy(update={"input_size": self.phases[0].view.crop})
        rows, shape = self.draws(0)["rows"][:count], (view.crop, view.crop)
        if self.is_resident and not self._crops_on_device:
            pixels = self._resident[view.crop].index_select(0, upload(rows, self.device))
        else:
            request = Request(
                rows.tolist(), shape, lambda row: crops.stored_view(self.split, row, view, shape)
            )
            pixels = upload(next(prefetched([request], self.device)), self.device)
        return augment.Normalizer(view, self.device)(pixels)

    def _augmented(self, slot: Tensor, phase: int, size: int, span: slice) -> tuple[Tensor, Tensor]:
        fitted = self.phases[phase]
        positions = self._starts.index_select(0, slot) + torch.arange(
            span.start, span.stop, device=self.device
        )
        drawn = {name: table.index_select(0, positions) for name, table in self._draws.items()}
        if self.is_resident:
            pixels = self._resident[self._side(fitted)].index_select(0, drawn["rows"])
        else:
            first = self._streamed_positions(size).index(span.start)
            pixels = self._staged[phase, size][first : first + span.stop - span.start]
        reflect = self.settings.pad_mode == "reflect"
        pixels = augment.flip_and_shift(
            pixels, drawn["flips"], drawn["shifts"], self._padding(fitted), reflect
        )
        if self._crops_on_device:
            pixels = augment.resized_crops(pixels, drawn["boxes"], fitted.view.crop)
        return distortions.distorted(pixels, drawn, self._normalizers[phase]), drawn["labels"]

    def _draw(self, epoch: int) -> dict[str, Tensor]:
        split, seed, settings = self.split, self.seed, self.settings
        if self._shares is None:
            rows = sampling.order(seed, epoch, len(split))
        else:
            rows = sampling.balanced_order(seed, epoch, self._shares)
        tables = {
            "rows": rows,
            "labels": split.targets[rows],
            "flips": sampling.flips(settings, seed, epoch, rows),
            "shifts": np.zeros((len(split), 2), np.int64),
        }
        if settings.crop == "resized":
            tables["boxes"] = np.zeros((len(split), 4), np.float32)
        for number, steps in groupby(self.timeline.steps(epoch), lambda step: step.phase):
            phase, own = self.phases[number], slice(next(steps).start, None)
            if settings.crop == "resized":
                heights = split.index["height"][rows]
                widths = heights if phase.whole else split.index["width"][rows]
                tables["boxes"][own] = sampling.boxes(phase.min_area, seed, epoch, heights, widths)[own]
            else:
                tables["shifts"][own] = sampling.shifts(self._padding(phase), seed, epoch, len(split))[own]
        draws = {name: torch.from_numpy(table) for name, table in tables.items()}
        return draws | distortions.draw(settings, seed, epoch, len(split))

    def _mix(self, step: Step) -> sampling.Mix:
        return sampling.mix(self.settings, self.seed, step.index, self.phases[step.phase].view.input_size)

    def _request(self, step: Step, draws: dict[str, Tensor]) -> Request:
        phase, rows = self.phases[step.phase], draws["rows"].numpy()
        boxes = draws["boxes"].numpy() if self._crops_on_host else None

        def read(position: int) -> np.ndarray:
            if boxes is None:
                return self._square(phase, rows[position])
            return crops.box_view(self.split, rows[position], boxes[position], phase.view)

        positions = [step.start + position for position in self._streamed_positions(step.size)]
        return Request(positions, (self._side(phase),) * 2, read)

    def _streamed_positions(self, size: int) -> list[int]:
        """The part of a global batch that this worker needs."""
        spans = [share.positions for share in self.shares(size)]
        spans += [_partners(span, size) for span in spans if self._mixes]
        return sorted({position for span in spans for position in range(span.start, span.stop)})

    def _square(self, phase: FittedPhase, row: int) -> np.ndarray:
        if self._crops_on_device:
            return self.split.pixels(row)
        return crops.stored_view(self.split, row, phase.view, (phase.view.crop, phase.view.crop))

    def _side(self, phase: FittedPhase) -> int:
        """Of the squares that reach the device."""
        return self.split.info.native_size if self._crops_on_device else phase.view.crop

    def _padding(self, phase: FittedPhase) -> int:
        return min(self.settings.padding, phase.view.crop // 2) if self.settings.crop == "shift" else 0


def _partners(span: slice, size: int) -> slice:
    """An image mixes with its mirror position in the global batch, whichever worker holds that."""
    return slice(size - span.stop, size - span.start)
