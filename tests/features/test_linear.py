"""The fitted head, held to scikit-learn."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from halftone.config.recipe import Loss
from halftone.features import linear
from halftone.features.linear import Regression


def clusters(images=240, gap=1.0):
    random = np.random.default_rng(0)
    labels = random.choice(3, images, p=[0.6, 0.3, 0.1])
    features = random.normal(size=(images, 20)) + gap * random.normal(size=(3, 20))[labels]
    return (features * random.uniform(1, 4, 20) + 5).astype(np.float32), labels


def reference(features, labels, decay, **options):
    scaled = StandardScaler().fit_transform(features.astype(float))
    model = LogisticRegression(C=1 / (decay * len(labels)), tol=1e-9, max_iter=2000, **options)
    return model.fit(scaled, labels).predict_proba(scaled)


@pytest.mark.parametrize(("images", "balanced"), [(240, False), (240, True), (15, False)])
def test_each_head_on_the_path_is_the_logistic_regression(images, balanced, monkeypatch):
    monkeypatch.setattr(linear, "BLOCK_VALUES", 300)
    (features, labels), decays = clusters(images, gap=0.3), (1.0, 0.03, 0.001)
    weights = len(labels) / 3 / np.bincount(labels) if balanced else None
    for decay, head in zip(decays, Regression(features, 3).path(labels, decays, None, weights), strict=True):
        expected = reference(features, labels, decay, class_weight="balanced" if balanced else None)
        assert softmax(head.logits(features), 1) == pytest.approx(expected, abs=5e-3)


def test_each_label_of_several_has_a_regression_of_its_own():
    features, labels = clusters(gap=0.3)
    flags = np.stack([labels == 0, labels < 2], 1)
    (head,) = Regression(features, 2).path(flags, (0.05,))
    expected = np.stack([reference(features, own, 0.05)[:, 1] for own in flags.T], 1)
    assert expit(head.logits(features)) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("over", ["all", "others"])
def test_smoothing_and_weights_mean_what_they_mean_in_pytorch(multi_label, over):
    """At the optimum, the gradient of PyTorch's own loss is zero."""
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

    (features, labels), weights = clusters(gap=0.3), np.array([0.5, 1, 3], np.float32)
    labels = np.eye(3, dtype=bool)[labels] if multi_label else labels
    loss = Loss(smoothing=0.2, smoothing_over=over)
    head = Regression(features, 3).fit(labels, 0.01, class_weights=weights, loss=loss)
    weight, truth, factors = map(torch.tensor, (head.weight, labels, weights))
    logits = torch.tensor((features - head.centre) / head.spread) @ weight.requires_grad_().T
    logits = logits + torch.tensor(head.bias)
    share = 0.2 if over == "all" else 0.4 if multi_label else 0.3
    if multi_label:
        targets = truth * (1 - share) + share / 2
        losses = binary_cross_entropy_with_logits(logits, targets, reduction="none", pos_weight=factors)
    else:
        losses = cross_entropy(logits, truth, reduction="none", label_smoothing=share) * factors[truth]
    (losses.sum() / len(labels) + 0.005 * weight.square().sum()).backward()
    assert weight.grad.abs().max() < 1e-3


def test_a_warm_start_from_other_images_reaches_the_same_head_sooner(monkeypatch):
    (features, labels), calls, summed_loss = clusters(gap=0.5), [], linear._summed_loss
    earlier, regression = Regression(features[:235], 3).fit(labels[:235], 0.001), Regression(features, 3)
    monkeypatch.setattr(linear, "_summed_loss", lambda *given: calls.append(0) or summed_loss(*given))
    cold, cold_calls = regression.fit(labels, 0.001), len(calls)
    warm = regression.fit(labels, 0.001, start=earlier)
    assert len(calls) - cold_calls < cold_calls
    assert softmax(warm.logits(features), 1) == pytest.approx(softmax(cold.logits(features), 1), abs=0.01)


@pytest.mark.parametrize("images", [1, 3])
def test_equal_images_of_one_class_give_that_class(images):
    features = np.ones((images, 8), np.float32)
    head = Regression(features, 3).fit(np.ones(images, int), 0.1)
    assert softmax(head.logits(features), 1)[:, 1] == pytest.approx(1, abs=1e-3)
