"""Scores a run on the validation split, with the batches dealt out among the workers."""

from contextlib import nullcontext

import torch
from torch import Tensor

from halftone.formats.model_card import Preprocessing
from halftone.loading.eval_loader import EvalLoader, aspects_of, by_mean_aspect
from halftone.runtime.device import upload, without_autotuning
from halftone.tasks.classification import Batch, metric_sums, summed_loss
from halftone.tasks.metrics import SUMMED_METRICS, MetricSums
from halftone.training.build import Run


class Validator:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._loaders: dict[Preprocessing, tuple[EvalLoader, list[Tensor]]] = {}

    @torch.no_grad()
    def score(self, view: Preprocessing) -> MetricSums:
        run, network = self._run, self._run.step.result
        if view not in self._loaders:
            self._loaders = {view: self._load(view)}
        run.distributed.broadcast(network.buffers())
        was_training = network.training
        network.eval()
        sums = torch.zeros(len(SUMMED_METRICS), device=run.device)
        # Nearly every rectangular batch has a shape of its own.
        with without_autotuning() if view.rectangular else nullcontext():
            for (_, images), labels in zip(*self._loaders[view], strict=True):
                with run.step.policy.forward():
                    logits = network(images).float()
                loss = summed_loss(logits, Batch(images, labels, slice(None)))
                sums += metric_sums(loss, logits, labels)
        network.train(was_training)
        totals = run.distributed.all_reduce_sum(sums).tolist()
        return MetricSums(images=len(run.val), sums=dict(zip(SUMMED_METRICS, totals, strict=True)))

    def _load(self, view: Preprocessing) -> tuple[EvalLoader, list[Tensor]]:
        run = self._run
        groups = by_mean_aspect(aspects_of(run.val), view, run.recipe.evaluation.batch_size)
        groups = groups[run.distributed.rank :: run.distributed.size]
        labels = [upload(torch.from_numpy(run.val.labels[rows]), run.device) for rows, _ in groups]
        return EvalLoader(run.val, view, groups, run.device, run.job.runtime.resident_mb), labels
