"""The peers, on Halftone's own network, pixels and batch size.

The plain loop and Lightning get what a careful user gives them: persistent loader workers, pinned memory,
cuDNN autotuning and no read from the device. The expert's loop has channels-last, a fused optimiser and
resident data, or on photos the plain loop's loader. Where peers differ from the recipe they do less work: SGD
for Muon, and on resident data a shift for a resized crop.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.meter import Meter
from halftone.config.recipe import ProbeRecipe
from halftone.core.device.precision import HALF_TYPES
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import PackedSplit
from halftone.models.build import build_network
from halftone.train.job import Job

MOST_WORKERS = 32
FEATURES_BATCH_SIZE = 128


class InMemory(Dataset[tuple[Tensor, int]]):
    """As torchvision's CIFAR10."""

    def __init__(self, split: PackedSplit, transform: Any) -> None:
        self.pixels = np.stack([split.pixels(row) for row in range(len(split))])
        self.labels, self.transform = split.labels.tolist(), transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), self.labels[row]


class Peer:
    def __init__(self, job: Job, device: torch.device, image_folder: Path | None) -> None:
        self.job, self.recipe, self.device = job, job.recipe, device
        split, augment = PackedSplit(job.data_dir, "train"), job.recipe.augment
        self.classes = len(split.info.classes)
        self.size = fit_phases(job.recipe, split.info, job.plan.image_size)[-1].view.crop
        steps = [
            transforms.RandomCrop(self.size, augment.padding)
            if augment.crop == "shift"
            else transforms.RandomResizedCrop(self.size, (augment.min_area, 1)),
            transforms.RandomHorizontalFlip(),
        ]
        if any(jitter := (augment.brightness, augment.contrast, augment.saturation, augment.hue)):
            steps.append(transforms.ColorJitter(*jitter))
        steps += [
            transforms.ToTensor(),
            transforms.Normalize(job.recipe.normalize.mean, job.recipe.normalize.std),
        ]
        batch_size = job.recipe.all_phases()[0].batch_size
        if isinstance(job.recipe, ProbeRecipe):
            steps[:-2] = [transforms.Resize(self.size), transforms.CenterCrop(self.size)]
            batch_size = min(FEATURES_BATCH_SIZE, len(split))
        transform = transforms.Compose(steps)
        self.dataset = ImageFolder(image_folder, transform) if image_folder else InMemory(split, transform)
        self.loader = DataLoader(
            self.dataset,
            batch_size,
            shuffle=True,
            drop_last=True,
            num_workers=min(os.cpu_count() or 1, MOST_WORKERS),
            persistent_workers=True,
            pin_memory=device.type == "cuda",
        )
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = job.plan.precision != "fp32"

    def network(self) -> nn.Module:
        return build_network(self.recipe, self.classes, self.size)

    def optimizer(self, network: nn.Module, fused: bool | None = None) -> torch.optim.Optimizer:
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if adam := {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}.get(self.recipe.optimizer.name):
            return adam(trained, 1e-3, weight_decay=5e-4, fused=fused)
        return torch.optim.SGD(trained, 1e-3, momentum=0.9, weight_decay=1e-4, fused=fused)

    def load_only(self, meter: Meter) -> None:
        while True:
            for images, _ in self.loader:
                meter.tick(len(images))

    def plain_loop(self, meter: Meter) -> None:
        network = self.network().to(self.device)
        self._train(network, self.optimizer(network), self._loaded_batches(), meter)

    @torch.no_grad()
    def plain_features(self, meter: Meter) -> None:
        network, half = self.network().to(self.device).eval(), HALF_TYPES.get(self.job.plan.precision)
        for images, _ in self._loaded_batches():
            with torch.autocast(self.device.type, half, enabled=half is not None):
                network.features(images)
            meter.tick(len(images))

    def expert_loop(self, meter: Meter) -> None:
        network = self.network().to(self.device, memory_format=torch.channels_last)
        self._train(network, self.optimizer(network, fused=True), self._expert_batches(), meter)

    def expert_compiled(self, meter: Meter) -> None:
        network = self.network().to(self.device, memory_format=torch.channels_last)
        network.compile(mode="reduce-overhead" if self.device.type == "cuda" else None)
        self._train(network, self.optimizer(network, fused=True), self._expert_batches(), meter)

    def _train(
        self, network: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[Any], meter: Meter
    ) -> None:
        half = HALF_TYPES.get(self.job.plan.precision)
        scaler = torch.GradScaler(self.device.type, enabled=half == torch.float16)
        for images, labels in batches:
            optimizer.zero_grad()
            with torch.autocast(self.device.type, half, enabled=half is not None):
                loss = nn.functional.cross_entropy(network(images), labels)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            meter.tick(len(images))

    def _loaded_batches(self) -> Iterator[list[Tensor]]:
        while True:
            for batch in self.loader:
                yield [tensor.to(self.device, non_blocking=True) for tensor in batch]

    def _expert_batches(self) -> Iterable[Any]:
        if isinstance(self.dataset, InMemory):
            return self._resident_batches()
        return ((x.contiguous(memory_format=torch.channels_last), y) for x, y in self._loaded_batches())

    def _resident_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        device, size, padding = self.device, self.recipe.batch_size, self.recipe.augment.padding
        pixels = nn.functional.pad(torch.from_numpy(self.dataset.pixels), (0, 0, *[padding] * 4)).to(device)
        labels, span = (
            torch.tensor(self.dataset.labels, device=device),
            torch.arange(self.size, device=device),
        )
        mean, std = (255 * torch.tensor(values, device=device) for _, values in self.recipe.normalize)
        while True:
            for rows in torch.randperm(len(labels), device=device).split(size)[: len(labels) // size]:
                top, left = torch.randint(2 * padding + 1, (2, size, 1), device=device)
                columns = left + torch.where(torch.rand(size, 1, device=device) < 0.5, span, span.flip(0))
                crops = pixels[rows[:, None, None], (top + span)[:, :, None], columns[:, None]]
                yield ((crops - mean) / std).permute(0, 3, 1, 2), labels[rows]

    def lightning(self, meter: Meter) -> None:
        import lightning

        peer = self

        class Classifier(lightning.LightningModule):
            def __init__(self) -> None:
                super().__init__()
                self.network = peer.network()

            def training_step(self, batch: list[Tensor]) -> Tensor:
                return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

            def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
                meter.tick(len(batch[0]))

            def configure_optimizers(self) -> torch.optim.Optimizer:
                return peer.optimizer(self.network)

        precision: Any = {"fp16": "16-mixed", "bf16": "bf16-mixed"}.get(self.job.plan.precision, "32-true")
        trainer = lightning.Trainer(
            accelerator=self.device.type, devices=1, precision=precision, max_epochs=-1, barebones=True
        )
        trainer.fit(Classifier(), self.loader)
