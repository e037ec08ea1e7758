"""Scores a run on the validation split, with the batches dealt out among the workers."""

from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from halftone.core.device.memory import InParts
from halftone.core.device.select import without_autotuning
from halftone.data.images.framing import Preprocessing
from halftone.data.loader.eval_loader import EvalLoader, aspects_of, by_mean_aspect
from halftone.data.loader.normalize import Normalizer
from halftone.train.best import Validation, measure
from halftone.train.build import Run
from halftone.train.step import TrainStep


class Validator:
    def __init__(self, run: Run) -> None:
        self._run = run
        # For the current phase.
        self._view: Preprocessing | None = None
        self._loader: EvalLoader | None = None

    @torch.no_grad()
    def score(self, view: Preprocessing) -> Validation:
        run, network = self._run, self._run.step.result
        if view != self._view or self._loader is None:
            self._loader = None  # first, to make room for the next
            self._view, self._loader = view, self._load(view)
            self._logits = InParts(partial(_logits, run.step, Normalizer(view, run.device)))
        run.distributed.broadcast(network.buffers())
        was_training = network.training
        network.eval()
        scored, parts = list[int](), list[Tensor]()
        # Nearly every rectangular batch has a shape of its own.
        with without_autotuning() if view.rectangular else nullcontext():
            for rows, pixels in self._loader.pixels():
                parts += self._logits(pixels)
                scored += rows
        network.train(was_training)
        logits = torch.zeros(len(run.val), len(run.val.info.classes))
        if parts:
            logits[scored] = torch.cat(parts).cpu()
        return measure(run.distributed.all_reduce_sum(logits).numpy(), run.val.targets)

    def _load(self, view: Preprocessing) -> EvalLoader:
        run = self._run
        groups = by_mean_aspect(aspects_of(run.val), view, run.recipe.evaluation.batch_size)
        groups = groups[run.distributed.rank :: run.distributed.size]
        resident_mb, prefetcher = run.runner.validation_mb, run.loader.prefetcher
        return EvalLoader(run.val, view, groups, run.device, resident_mb, prefetcher, repeats=True)


def _logits(train_step: TrainStep, normalize: Normalizer, pixels: Tensor) -> Tensor:
    images = normalize(pixels)
    with train_step.policy.forward():
        return train_step.result(images).float()
