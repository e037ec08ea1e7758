"""Training batches. The host fills buffers that never move; the device builds each batch from them.

That lets a CUDA graph build its batch too. Resident data lies on the device as a whole, and streamed data is
sent step by step. Both give the same batches.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from halftone.config.recipe import TrainedRecipe
from halftone.core.device.ranges import profile_range
from halftone.core.device.select import upload
from halftone.data.loader import augment, crops, distortions, sampling
from halftone.data.loader.geometry import SMALL_IMAGE, FittedPhase
from halftone.data.loader.normalize import Normalizer
from halftone.data.loader.prefetch import Prefetcher, Request
from halftone.data.loader.resident_photos import ResidentPhotos
from halftone.data.loader.step_schedule import MicroBatch, Step, StepSchedule, micro_batches
from halftone.data.packed import PackedSplit
from halftone.task import TASKS, Batch

# Resident data passes through the host in requests of this many images.
IMAGES_AN_UPLOAD = 256


class TrainLoader:
    def __init__(
        self,
        split: PackedSplit,
        recipe: TrainedRecipe,
        schedule: StepSchedule,
        seed: int,
        device: torch.device,
        resident_mb: int,
        rank: int = 0,
        workers: int = 1,
        prefetcher: Prefetcher | None = None,
    ) -> None:
        self.split, self.schedule, self.seed, self.device = split, schedule, seed, device
        self.settings, self.phases = recipe.augment, schedule.phases
        self.prefetcher = prefetcher or Prefetcher()
        self.accumulation, self._rank, self._workers = recipe.accumulation, rank, workers
        small = split.info.uniform and split.info.native_size <= SMALL_IMAGE
        # Small images reach the device whole. A photo is cropped where it lies.
        self._crops_small_images = recipe.augment.crop == "resized" and small
        self._crops_photos = recipe.augment.crop == "resized" and not small
        self._mixes = bool(recipe.augment.mixup or recipe.augment.cutmix)
        self.task = TASKS[split.info.task]
        self._image_shares = (
            self.task.sampling_shares(split.targets) if recipe.balance == "sampling" else None
        )
        self._class_weights = None
        if recipe.balance == "loss":
            weights = self.task.class_weights(split.targets, len(split.info.classes))
            self._class_weights = upload(torch.from_numpy(weights), device)
        self._normalizers = [Normalizer(phase.view, device) for phase in self.phases]
        self._phase_by_side = {self._side(phase): phase for phase in self.phases}

        self.draws = lru_cache(maxsize=2)(self._draw)
        # The epoch's random choices, with a row for each position in its order.
        self._draws = {name: torch.empty_like(table, device=device) for name, table in self.draws(0).items()}
        # A row for each step that was fed; `slot` is that row's number.
        self._starts = torch.zeros(schedule.most_steps(), dtype=torch.long, device=device)
        self._mixing = torch.zeros(schedule.most_steps(), len(sampling.Mix._fields), device=device)
        # The pixels on the device, in one of three forms: the whole split as photos, the whole split as
        # squares (by their side), or only the current step's images (by phase and batch size).
        self._photos: ResidentPhotos | None = None
        self._squares: dict[int, Tensor] = {}
        self._staged: dict[tuple[int, int], Tensor] = {}
        # Off a GPU, Pillow crops photos faster than tensors do.
        if (device.type == "cuda" or not self._crops_photos) and self.resident_bytes() <= resident_mb * 2**20:
            self.keep_resident()

    @property
    def is_resident(self) -> bool:
        return bool(self._photos or self._squares)

    def resident_bytes(self) -> int:
        """What `keep_resident` would take on the device."""
        if not self._crops_photos:
            return sum(len(self.split) * 3 * side**2 for side in self._phase_by_side)
        sizes = [min(phase.batch_size, len(self.split)) for phase in self.phases]
        counts = [size // (self._workers * self.accumulation) + 1 for size in sizes]
        return ResidentPhotos.bytes_needed(self.split, self.phases, counts)

    def keep_resident(self) -> None:
        """Call before any step is compiled or captured."""
        self._staged.clear()
        rows = np.arange(len(self.split))
        chunks = np.split(rows, rows[IMAGES_AN_UPLOAD::IMAGES_AN_UPLOAD])
        if self._crops_photos:
            pixels = self._decoded(Request(chunk, PackedSplit.pixels, None) for chunk in chunks)
            self._photos = ResidentPhotos(self.split, self.phases, pixels, self.device)
            return
        for side, phase in self._phase_by_side.items():
            squares = torch.empty(len(rows), side, side, 3, dtype=torch.uint8, device=self.device)
            decoded = self._decoded(self._request_squares(phase, chunk) for chunk in chunks)
            for place, chunk in zip(squares.split(IMAGES_AN_UPLOAD), decoded, strict=True):
                upload(chunk, self.device, into=place)
            self._squares[side] = squares

    def set_accumulation(self, accumulation: int) -> None:
        """Call before any step is compiled or captured."""
        self.accumulation = accumulation
        self._staged.clear()

    def micro_batches(self, size: int) -> list[MicroBatch]:
        """This worker's micro-batches of a global batch."""
        return micro_batches(size, self._rank, self._workers, self.accumulation)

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
        for step, pixels in zip(steps, self._decoded(requests), strict=True):
            key = step.phase, step.size
            with profile_range("copy"):
                # A graph reads the same memory at every replay. The CPU has no graphs, and needs no copy.
                into = None if self.device.type == "cpu" else self._staged.get(key)
                self._staged[key] = upload(pixels, self.device, into)
            yield step

    def batch(self, slot: Tensor, phase: int, size: int, part: MicroBatch) -> Batch:
        """The device's part: a micro-batch of the step that was fed as number `slot`."""
        first = images, labels, rows = self._augmented(slot, phase, size, part.positions)
        if not self._mixes:
            return Batch(images, labels, part.counted, class_weights=self._class_weights, rows=rows)
        partners = _partners(part.positions, size)
        second = first if partners == part.positions else self._augmented(slot, phase, size, partners)
        other_images, other_labels, other_rows = (tensor.flip(0) for tensor in second)
        mix = self._mixing.index_select(0, slot)[0]
        images = augment.mixed(images, other_images, mix[1], mix[2:])
        return Batch(
            images, labels, part.counted, other_labels, mix[0], self._class_weights, rows, other_rows
        )

    def batches(self, steps: Sequence[Step]) -> Iterator[list[Batch]]:
        """Both parts: for each step, this worker's micro-batches."""
        for number, step in enumerate(self.feed(steps)):
            slot = torch.full((1,), number, device=self.device)
            yield [self.batch(slot, step.phase, step.size, part) for part in self.micro_batches(step.size)]

    def first_images(self, count: int) -> Tensor:
        """Normalised and not augmented, in the first epoch's order."""
        view = self.phases[0].view.model_copy(update={"input_size": self.phases[0].view.crop})
        rows, shape = self.draws(0)["rows"][:count], (view.crop, view.crop)
        if self._squares and not self._crops_small_images:
            pixels = self._squares[view.crop].index_select(0, upload(rows, self.device))
        else:
            pixels = upload(next(self._decoded([Request.for_views(rows.tolist(), view, shape)])), self.device)
        return Normalizer(view, self.device)(pixels)

    def _augmented(self, slot: Tensor, phase: int, size: int, span: slice) -> tuple[Tensor, Tensor, Tensor]:
        """The images, labels and rows at the positions `span` of a global batch."""
        fitted = self.phases[phase]
        positions = self._starts.index_select(0, slot) + torch.arange(
            span.start, span.stop, device=self.device
        )
        drawn = {name: table.index_select(0, positions) for name, table in self._draws.items()}
        if self._photos:
            pixels = self._photos.crops(phase, drawn["rows"], drawn["windows"])
        elif self._squares:
            pixels = self._squares[self._side(fitted)].index_select(0, drawn["rows"])
        else:
            first = self._streamed_positions(size).index(span.start)
            pixels = self._staged[phase, size][first : first + span.stop - span.start]
        if not self._crops_photos:
            padding, reflect = self._padding(fitted), self.settings.pad_mode == "reflect"
            pixels = augment.flip_and_shift(pixels, drawn["flips"], drawn["shifts"], padding, reflect)
        if self._crops_small_images:
            pixels = augment.resized_crops(pixels, drawn["boxes"], fitted.view.crop)
        return distortions.distorted(pixels, drawn, self._normalizers[phase]), drawn["labels"], drawn["rows"]

    def _draw(self, epoch: int) -> dict[str, Tensor]:
        split, seed, settings = self.split, self.seed, self.settings
        if self._image_shares is None:
            rows = sampling.order(seed, epoch, len(split))
        else:
            rows = sampling.balanced_order(seed, epoch, self._image_shares)
        tables = {
            "rows": rows,
            "labels": split.targets[rows],
            "flips": sampling.flips(settings, seed, epoch, rows),
            "shifts": np.zeros((len(split), 2), np.int64),
        }
        if settings.crop == "resized":
            tables["boxes"] = np.zeros((len(split), 4), np.float32)
        for number, steps in groupby(self.schedule.steps(epoch), lambda step: step.phase):
            phase, span = self.phases[number], slice(next(steps).start, None)
            if settings.crop == "resized":
                heights = split.index["height"][rows]
                widths = heights if phase.whole else split.index["width"][rows]
                tables["boxes"][span] = sampling.boxes(phase.min_area, seed, epoch, heights, widths)[span]
            else:
                tables["shifts"][span] = sampling.shifts(self._padding(phase), seed, epoch, len(split))[span]
        if self._crops_photos:
            sides = split.index["height"][rows], split.index["width"][rows]
            windows = sampling.in_pixels(tables.pop("boxes"), *sides)
            tables["windows"] = np.column_stack([windows, tables.pop("flips")]).astype(np.int32)
            del tables["shifts"]
        draws = {name: torch.from_numpy(table) for name, table in tables.items()}
        return draws | distortions.draw(settings, seed, epoch, len(split))

    def _mix(self, step: Step) -> sampling.Mix:
        return sampling.mix(self.settings, self.seed, step.index, self.phases[step.phase].view.input_size)

    def _decoded(self, requests: Iterable[Request]) -> Iterator[Tensor]:
        return self.prefetcher.batches(self.split, requests, self.device)

    def _request(self, step: Step, draws: dict[str, Tensor]) -> Request:
        phase, positions = self.phases[step.phase], step.start + np.array(self._streamed_positions(step.size))
        rows = draws["rows"].numpy()[positions]
        if not self._crops_photos:
            return self._request_squares(phase, rows)
        cut, shape = partial(crops.resized_crop, view=phase.view), (phase.view.crop, phase.view.crop)
        return Request(rows, cut, shape, draws["windows"].numpy()[positions])

    def _request_squares(self, phase: FittedPhase, rows: np.ndarray) -> Request:
        shape = self._side(phase), self._side(phase)
        if self._crops_small_images:
            return Request(rows, PackedSplit.pixels, shape)
        return Request.for_views(rows, phase.view, shape)

    def _streamed_positions(self, size: int) -> list[int]:
        """The part of a global batch that this worker needs."""
        spans = [part.positions for part in self.micro_batches(size)]
        spans += [_partners(span, size) for span in spans if self._mixes]
        return sorted({position for span in spans for position in range(span.start, span.stop)})

    def _side(self, phase: FittedPhase) -> int:
        """The side of the squares that reach the device."""
        return self.split.info.native_size if self._crops_small_images else phase.view.crop

    def _padding(self, phase: FittedPhase) -> int:
        return min(self.settings.padding, phase.view.crop // 2) if self.settings.crop == "shift" else 0


def _partners(span: slice, size: int) -> slice:
    """An image mixes with its mirror position in the global batch, whichever worker holds that."""
    return slice(size - span.stop, size - span.start)
