"""Runs a backbone over prepared images."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from halftone.config.runtime import RuntimeSettings
from halftone.core.device.memory import InParts, peak_memory_mb
from halftone.core.device.precision import PrecisionPolicy
from halftone.core.device.select import device_name, prepare_process, upload
from halftone.core.device.sharing import rebalance
from halftone.core.errors import HalftoneError
from halftone.data.loader.normalize import Normalizer
from halftone.data.loader.prefetch import Prefetcher, Request
from halftone.data.packed import PackedSplit
from halftone.features.augmented import augmented
from halftone.features.tables import Extraction, FeatureTable, image_keys
from halftone.features.views import FeatureView
from halftone.models.build import to_device
from halftone.models.families import pretrained
from halftone.models.fitted import FittedNetwork
from halftone.models.layers import NetworkSpec
from halftone.models.start_weights import load_start_weights
from halftone.models.training_record import Hardware

# For images of 224 px. A CPU is fastest with batches that fit its cache.
BATCH_SIZES = {"cpu": 8}
ACCELERATOR_BATCH_SIZE = 128
# A part is saved as soon as it is done, and is what one worker takes at a time.
IMAGES_A_PART = 1024


@dataclass(frozen=True)
class Part:
    split: PackedSplit
    rows: np.ndarray
    keys: np.ndarray  # of those rows, sorted

    def portable(self, with_records: bool = False) -> "Part":
        """For another process, or `with_records` for another machine."""
        return Part(self.split.part(self.rows, with_records), np.arange(len(self.rows)), self.keys)


def parts_of(splits: list[PackedSplit], keys: np.ndarray) -> list[Part]:
    """The images that have those keys, each once."""
    parts = []
    for split in splits:
        found, _, rows = np.intersect1d(keys, image_keys(split), return_indices=True)
        keys = np.setdiff1d(keys, found)
        for start in range(0, len(rows), IMAGES_A_PART):
            chunk = slice(start, start + IMAGES_A_PART)
            parts.append(Part(split, rows[chunk], found[chunk]))
    return parts


class Extractor:
    def __init__(
        self,
        view: FeatureView,
        runtime: RuntimeSettings,
        device: torch.device,
        backbone_files: Sequence[Path] = (),
    ) -> None:
        self._view, self._device, self._workers = view, device, runtime.workers
        self._prefetcher, size = Prefetcher(runtime.loader_processes), view.preprocessing.input_size
        prepare_process(device, runtime.deterministic, autotune=False)
        self._policy, self._fallbacks = PrecisionPolicy(view.precision, device), []
        self._precision = self._policy.name
        if self._policy.emulated:  # emulated half precision is slower than fp32, and less exact
            self._policy = PrecisionPolicy("fp32", device)
            self._fallbacks.append(
                f"this CPU has no {self._precision} units, so features were computed in fp32"
            )
        self._policy.set_tf32()
        torch.manual_seed(0)
        network = pretrained.build(view.network, NetworkSpec(2, size, backbone_files=backbone_files))
        assert isinstance(network, FittedNetwork)
        if view.start_weights:
            load_start_weights(network, view.start_weights, [])
        to_device(network, device).eval()
        if self._policy.half:  # once, where autocast would convert them for every batch
            for layer in network.body.modules():
                if type(layer) in (nn.Linear, nn.Conv2d):
                    layer.to(self._policy.half)
        self._network, self._normalize = network, Normalizer(view.preprocessing, device)
        usual = BATCH_SIZES.get(device.type, ACCELERATOR_BATCH_SIZE)
        self._batch_size = min(IMAGES_A_PART, max(1, usual * 224**2 // size**2))
        self._features = InParts(self._forward)

    def tables(
        self, parts: Sequence[Part], advance: Callable[[int], None] = lambda images: None
    ) -> Iterator[FeatureTable]:
        """A table for each part. `advance` is told the size of each batch that is done."""
        view = self._view.preprocessing
        # One stream for each split, so that the loaders keep working while a part is saved.
        for split, group in groupby(parts, lambda part: part.split):
            split_parts = list(group)
            batches = (rows for part in split_parts for rows in self._in_batches(part.rows))
            requests = (Request.for_views(rows, view, (view.crop, view.crop)) for rows in batches)
            pixels = self._prefetcher.batches(split, requests, self._device)
            for part in split_parts:
                yield self._table(part.keys, pixels, advance)

    def _in_batches(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, range(self._batch_size, len(values), self._batch_size))

    def _table(
        self, keys: np.ndarray, batches: Iterator[Tensor], advance: Callable[[int], None]
    ) -> FeatureTable:
        started, copy, results = time.perf_counter(), self._view.augmented, []
        for batch_keys in self._in_batches(keys):
            rebalance()
            pixels = upload(next(batches), self._device)
            images = augmented(pixels, batch_keys, copy, self._normalize) if copy else self._normalize(pixels)
            results += self._features(images)
            advance(len(batch_keys))
        features = torch.cat(results).cpu()
        features = features.half() if self._precision in ("fp16", "bf16") else features
        if not features.isfinite().all():
            raise HalftoneError(
                f"the features of {self._view.network.model} are not finite in {self._precision}: "
                "set precision to bf16 or fp32"
            )
        return FeatureTable(keys, features.numpy(), self._extraction(len(keys), started))

    @torch.no_grad()
    def _forward(self, images: Tensor) -> Tensor:
        with self._policy.forward():
            return self._network.features(images)

    def _extraction(self, images: int, started: float) -> Extraction:
        hardware = Hardware(
            device=self._device.type,
            name=device_name(self._device),
            threads=torch.get_num_threads(),
            workers=self._workers,
            emulated=False,
            tf32=self._policy.tf32,
            compiled=False,
            fallbacks=self._fallbacks,
            torch=str(torch.__version__),
        )
        # The workers take their parts at the same time.
        seconds, peak = (time.perf_counter() - started) / self._workers, peak_memory_mb(self._device)
        return Extraction(
            hardware=hardware, images=images, seconds=seconds, peak_memory_mb=peak, precision=self._precision
        )
