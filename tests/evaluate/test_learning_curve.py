"""On made-up curves, whose future is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import average_precision_score
from statsmodels.stats.proportion import proportion_confint

from halftone.evaluate.intervals import headline_interval
from halftone.evaluate.learning_curve import cross_validation
from halftone.evaluate.run_record import RunRecord
from halftone.models.out_of_fold import OutOfFold, TrainingSizes

SIZES = np.array([100, 200, 400, 700])


def answers(labels, errors, seed=0):
    """`errors` is classes × points: the chance of a mistake."""
    right = np.random.default_rng(seed).random((len(labels), 1)) > errors[labels]
    predictions, rows = np.where(right[:, -1], labels, (labels + 1) % len(errors)), np.arange(len(labels))
    logits, sizes = np.eye(len(errors))[predictions], TrainingSizes(whole=800, curve=SIZES.tolist())
    return OutOfFold(
        rows.astype(np.uint64), 0 * rows, rows, labels, predictions, logits, 1.0 * right[..., None], sizes
    )


def test_the_forecast_follows_a_power_law_and_its_interval_holds():
    errors, labels, truth = np.tile(0.8 * SIZES**-0.25, (2, 1)), np.arange(1000) % 2, 1 - 0.8 * 1600**-0.25
    forecasts = [cross_validation(answers(labels, errors, seed), "top1").forecast for seed in range(100)]
    assert forecasts[0].labels == 1600
    assert np.mean([each.value for each in forecasts]) == pytest.approx(truth, abs=0.006)
    assert sum(each.low < truth < each.high for each in forecasts) >= 92


def test_only_a_class_with_many_images_and_a_rising_curve_is_named():
    rising, flat = 3 * SIZES**-0.3, np.full(4, 0.5)
    labels = np.repeat(np.arange(4), [300, 300, 25, 300])
    gains = cross_validation(answers(labels, np.stack([rising / 3, flat, rising, rising])), "top1").gains
    assert [(gain.label, gain.images) for gain in gains] == [(3, 300), (0, 300)]
    mostly_small = np.repeat(np.arange(4), [25, 25, 25, 300])
    assert not cross_validation(answers(mostly_small, np.stack([rising] * 4)), "top1").gains


def test_images_that_heads_also_learn_from_count_half():
    trained = answers(np.arange(400) % 2, np.full((2, 4), 0.2))
    right = int(trained.curve[:, -1].sum())
    for split, share in ((0, 0.5), (2, 1)):
        score = cross_validation(replace(trained, splits=np.full(400, split)), "top1").score
        expected = proportion_confint(share * right, share * 400, method="wilson")
        assert (score.low, score.high) == pytest.approx(expected, abs=1e-6)


def test_the_interval_of_top1_is_wilsons_and_that_of_map_is_the_bootstraps():
    random = np.random.default_rng(0)
    flags = random.random((400, 3)) < 0.3
    logits = random.normal(size=flags.shape) + 1.5 * flags
    right = (logits.argmax(1) == flags.argmax(1)).sum()
    assert headline_interval(logits, flags.argmax(1))[1:] == pytest.approx(
        proportion_confint(right, 400, method="wilson")
    )
    expected = bootstrap(
        [np.arange(400)],
        lambda rows: average_precision_score(flags[rows], logits[rows]),
        n_resamples=200,
        method="percentile",
        random_state=random,
    )
    assert headline_interval(logits, flags)[1:] == pytest.approx(expected.confidence_interval, abs=0.01)


def test_a_released_probes_answers_still_give_its_recorded_score(pytestconfig):
    folder = pytestconfig.rootpath / "tests/formats/v3/probe"
    recorded, found = RunRecord.load(folder / "run.json").cv, cross_validation(OutOfFold.load(folder), "loss")
    assert (found.ids, found.score.value) == (recorded.ids, recorded.score.value)
    assert found.outcomes.predictions.tolist() == recorded.outcomes.predictions.tolist()
