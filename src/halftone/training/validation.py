"""Scores a network on the validation split, with the batches dealt out among the workers."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from halftone.formats.model_card import Preprocessing
from halftone.formats.packed import PackedSplit
from halftone.loading.eval_loader import EvalLoader, aspects_of, by_mean_aspect
from halftone.runtime.precision import Arithmetic
from halftone.training.loss import hits
from halftone.training.progress import Tally
from halftone.training.team import Team


class Validator:
    def __init__(
        self, split: PackedSplit, batch_size: int, arithmetic: Arithmetic, team: Team, resident_mb: int
    ) -> None:
        self._split, self._batch_size, self._resident_mb = split, batch_size, resident_mb
        self._arithmetic, self._team = arithmetic, team
        self._loaders: dict[Preprocessing, EvalLoader] = {}

    @torch.no_grad()
    def score(self, network: nn.Module, view: Preprocessing) -> Tally:
        device, team = self._arithmetic.device, self._team
        if view not in self._loaders:
            groups = by_mean_aspect(aspects_of(self._split), view, self._batch_size)[team.rank :: team.size]
            self._loaders = {view: EvalLoader(self._split, view, groups, device, self._resident_mb)}
        team.copy_from_leader(network.buffers())
        was_training = network.training
        network.eval()
        sums = torch.zeros(3, device=device)
        for rows, images in self._loaders[view]:
            labels = torch.from_numpy(self._split.labels[rows]).to(device)
            with self._arithmetic.forward():
                logits = network(images).float()
            sums += torch.cat([cross_entropy(logits, labels, reduction="sum")[None], hits(logits, labels)])
        network.train(was_training)
        loss, top1, top5 = team.summed(sums).tolist()
        return Tally(images=len(self._split), loss=loss, top1=top1, top5=top5)
