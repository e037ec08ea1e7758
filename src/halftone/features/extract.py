"""Runs a backbone over prepared images."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from halftone.config.runtime import RuntimeSettings
from halftone.core.errors import HalftoneError
from halftone.features.views import Copy, FeatureView
from halftone.formats.features import Extraction, FeatureTable, image_keys
from halftone.formats.packed import PackedSplit
from halftone.formats.training_record import Hardware
from halftone.loading import distortions
from halftone.loading.augment import Normalizer
from halftone.loading.crops import stored_view
from halftone.loading.prefetch import Request, prefetched
from halftone.networks import pretrained
from halftone.networks.build import to_device
from halftone.networks.fitted import FittedNetwork
from halftone.networks.layers import NetworkSpec
from halftone.networks.start_weights import load_start_weights
from halftone.runtime.device import device_name, peak_memory_mb, pick_device, prepare_process, upload
from halftone.runtime.precision import PrecisionPolicy
from halftone.runtime.sharing import rebalance

# At 224 px. On a CPU, small batches stay in its cache.
BATCH_SIZES = {"cpu": 8}
ACCELERATOR_BATCH_SIZE = 128
# An interrupted stage loses no more than this.
IMAGES_A_PART = 1024


class Extractor:
    def __init__(self, view: FeatureView, runtime: RuntimeSettings) -> None:
        self._view, self._device = view, pick_device(runtime.own_device)
        device, size = self._device, view.preprocessing.input_size
        prepare_process(device, runtime.deterministic, autotune=False)
        self._policy, self._fallbacks = PrecisionPolicy(view.precision, device), []
        if self._policy.emulated:  # which would only be a slower fp32 with fewer digits
            self._policy = PrecisionPolicy("fp32", device)
            self._fallbacks.append(
                f"this CPU has no {view.precision} units, so features were computed in fp32"
            )
        self._policy.claim_process()
        torch.manual_seed(0)
        network = pretrained.build(view.network, NetworkSpec(2, size), Path())
        assert isinstance(network, FittedNetwork)
        if view.start_weights:
            load_start_weights(network, view.start_weights, [])
        to_device(network, device).eval()
        if self._policy.half:  # as autocast would in every batch
            for layer in network.body.modules():
                if type(layer) in (nn.Linear, nn.Conv2d):
                    layer.to(self._policy.half)
        self._network, self._normalize = network, Normalizer(view.preprocessing, device)
        usual = BATCH_SIZES.get(device.type, ACCELERATOR_BATCH_SIZE)
        self._batch_size = min(IMAGES_A_PART, max(1, usual * 224**2 // size**2))

    def parts(self, split: PackedSplit, rows: np.ndarray) -> Iterator[FeatureTable]:
        """`rows` must be in the order of their keys."""
        keys = image_keys(split)
        for start in range(0, len(rows), IMAGES_A_PART):
            own, started = rows[start : start + IMAGES_A_PART], time.perf_counter()
            features = torch.cat(list(self._batches(split, own.tolist(), keys))).cpu()
            features = features.half() if self._view.precision in ("fp16", "bf16") else features
            if not features.isfinite().all():
                raise HalftoneError(
                    f"the features of {self._view.network.model} are not finite in {self._view.precision}: "
                    "set precision to bf16 or fp32"
                )
            yield FeatureTable(keys[own], features.numpy(), self._extraction(len(own), started))

    @torch.no_grad()
    def _batches(self, split: PackedSplit, rows: list[int], keys: np.ndarray) -> Iterator[Tensor]:
        view, size = self._view.preprocessing, self._batch_size
        shape = view.crop, view.crop
        read = partial(stored_view, split, view=view, shape=shape)
        requests = [Request(rows[start : start + size], shape, read) for start in range(0, len(rows), size)]
        for request, pixels in zip(requests, prefetched(requests, self._device), strict=True):
            rebalance()
            pixels, copy = upload(pixels, self._device), self._view.augmented
            images = self._augmented(pixels, keys[request.items], copy) if copy else self._normalize(pixels)
            with self._policy.forward():
                features = self._network.features(images)
            yield features

    def _augmented(self, pixels: Tensor, keys: np.ndarray, copy: Copy) -> Tensor:
        """Drawn from each image's key, so that its features do not depend on its company."""
        each = [distortions.draw(copy.augment, key, copy.number, 1) for key in keys.tolist()]
        drawn = {name: upload(torch.cat([own[name] for own in each]), self._device) for name in each[0]}
        return distortions.distorted(pixels.flip(copy.flipped_axes), drawn, self._normalize)

    def _extraction(self, images: int, started: float) -> Extraction:
        hardware = Hardware(
            device=self._device.type,
            name=device_name(self._device),
            threads=torch.get_num_threads(),
            workers=1,
            emulated=False,
            tf32=self._policy.tf32,
            compiled=False,
            fallbacks=self._fallbacks,
            torch=str(torch.__version__),
        )
        seconds, peak = time.perf_counter() - started, peak_memory_mb(self._device)
        return Extraction(hardware=hardware, images=images, seconds=seconds, peak_memory_mb=peak)
