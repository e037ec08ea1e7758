import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import RandomResizedCrop
from torchvision.transforms.v2 import functional as reference

from halftone.config.recipe import Augment
from halftone.data.images import framing
from halftone.data.loader import sampling
from halftone.data.loader.eval_loader import EvalLoader, aspects_of, by_mean_aspect
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import PackedSplit
from tests.data.loader.batches import batches_of, epoch_of
from tests.support import REFERENCE, STATEFUL, TINY, published

CPU = torch.device("cpu")


@pytest.mark.parametrize("recipe", [TINY, STATEFUL])
@pytest.mark.parametrize("data", ["sample_data", "photo_data"])
def test_batches_depend_on_neither_storage_nor_workers(request, data, recipe):
    prepared = request.getfixturevalue(data)
    alone = epoch_of(prepared, recipe)
    torch.testing.assert_close(epoch_of(prepared, recipe, resident_mb=0), alone, rtol=0, atol=0)
    torch.testing.assert_close(epoch_of(prepared, {**recipe, "accumulation": 2}, workers=3), alone)
    assert not torch.equal(epoch_of(prepared, recipe, epoch=1)[1], alone[1])


def test_images_keep_their_labels_and_are_normalised(sample_data):
    images, labels = epoch_of(sample_data, {**TINY, "augment": {"padding": 0, "flip": "none"}})
    split = PackedSplit(sample_data, "train")
    rows = sampling.order(0, 0, len(split))
    pixels = torch.from_numpy(np.stack([split.pixels(row) for row in rows])).permute(0, 3, 1, 2)
    torch.testing.assert_close(
        images, reference.normalize(pixels / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    assert labels.tolist() == split.labels[rows].tolist()


def test_alternating_flip_shows_both_sides_of_every_image():
    def flips_by_row(epoch):
        rows = sampling.order(0, epoch, 500)
        return sampling.flips(Augment(flip="alternating"), 0, epoch, rows)[np.argsort(rows)]

    assert (flips_by_row(4) + flips_by_row(5) == 1).all() and 200 < flips_by_row(0).sum() < 300


def test_resized_crops_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    image = torch.empty(3, 300, 500)
    theirs = np.array([RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3]) for _ in range(3000)])
    boxes = sampling.boxes(0.08, 0, 0, np.full(3000, 300), np.full(3000, 500)) * [500, 300, 500, 300]
    ours = np.stack([boxes[:, 1], boxes[:, 0], boxes[:, 3] - boxes[:, 1], boxes[:, 2] - boxes[:, 0]], axis=1)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=6)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), atol=6)


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixed_labels_weigh_what_the_pixels_do(sample_data, kind):
    plain = epoch_of(sample_data, TINY)[0][:16]
    batch = batches_of(sample_data, {**TINY, "augment": {kind: 5}})[0]
    assert torch.equal(batch.other_labels, batch.labels.flip(0)) and 0.05 < batch.weight < 0.95
    if kind == "mixup":
        torch.testing.assert_close(batch.images, torch.lerp(plain.flip(0), plain, batch.weight))
    else:
        rows, columns = (batch.images != plain).any(0).any(0).nonzero().T
        patch = (..., slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1))
        assert torch.equal(batch.images[patch], plain.flip(0)[patch])
        assert plain[patch].numel() / plain.numel() == pytest.approx(1 - batch.weight.item())


def rectangular_view(prepared):
    info = PackedSplit(prepared, "val").info.model_copy(update={"native_size": 352})
    return fit_phases(published("fast_resnet"), info, None)[-1].view


def test_rectangular_crops_are_the_originals(sample_data):
    for aspect, *shape in REFERENCE["rectangular_crops"]:
        assert framing.crop_shape(rectangular_view(sample_data), aspect) == tuple(shape)


def test_rectangular_validation_sees_each_image_once(photo_data):
    split, view = PackedSplit(photo_data, "train"), rectangular_view(photo_data)
    batches = list(EvalLoader(split, view, by_mean_aspect(aspects_of(split), view, 4), CPU))
    assert sorted(row for rows, _ in batches for row in rows) == list(range(len(split)))
    assert batches[0][1].shape[2] > 288 == batches[0][1].shape[3] and batches[-1][1].shape[3] > 288


def test_the_centre_view_is_torchvisions_resize_and_crop(photos, sample_data):
    image = Image.open(next(photos.rglob("*.png"))).resize((512, 384))
    view = rectangular_view(sample_data).model_copy(update={"resize": 192, "crop": 160})
    theirs = np.asarray(reference.center_crop(reference.resize(image, [192]), [160]))
    assert np.abs(framing.centre_view(image, view, (160, 160)).astype(int) - theirs).max() <= 1
