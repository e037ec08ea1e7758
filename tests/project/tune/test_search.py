import json
import math
import os
import re
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from halftone.config.shipped import RECIPE_FILES, shipped_recipe
from halftone.core.errors import HalftoneError
from halftone.project.tune.proposals import Proposals
from halftone.project.tune.search import short_rounds
from halftone.project.tune.space import search_space
from tests.project.pipeline.driving import change, commit, summary
from tests.support import STATEFUL, committed, run, small, start, wait_for


@pytest.mark.parametrize(
    ("trials", "epochs", "rounds"),
    [(9, 9, [1, 3]), (27, 27, [1, 3, 9]), (9, 4, [1]), (2, 90, [30]), (1, 1, [1])],
)
def test_rounds_triple_their_epochs(trials, epochs, rounds):
    assert short_rounds(trials, epochs) == rounds


@given(st.integers(7, 300))
def test_nine_trials_cost_under_half_of_nine_full_runs_with_the_baseline_counted(epochs):
    first, second = short_rounds(9, epochs)
    assert 9 * first + 3 * second + 2 * epochs < 9 * epochs / 2


def test_the_first_trials_cover_the_range_and_a_restart_finds_them_again(tmp_path):
    space = search_space(
        small(),
        "tiny",
        [
            "training.lr=LOG(1e-4, 1)",
            "batch_size=uniform(8,64)",
            "training.smoothing=uniform(0,0.5)",
            "precision=choice(fp16,bf16)",
        ],
    )
    first = Proposals(tmp_path / "journal", space)
    values = [first.values(number) for number in range(9)]
    for number, own in enumerate(values):
        first.tell(number, -abs(math.log10(own["training.lr"]) + 1))
    assert {math.floor(2 * math.log10(own["training.lr"])) for own in values} == set(range(-8, 0))
    assert {tuple(map(type, own.values())) for own in values} == {(float, int, float, str)}
    again = Proposals(tmp_path / "journal", space)
    assert [again.values(number) for number in range(9)] == values
    assert sum(again.values(number)["training.lr"] > 0.01 for number in range(9, 15)) >= 4


@pytest.mark.parametrize("variant", RECIPE_FILES)
def test_every_recipe_has_usual_ranges(variant):
    assert search_space(committed(), variant, [])


def test_the_usual_range_reaches_from_a_rate_far_too_low_to_beyond_the_recipes():
    own = shipped_recipe("speedrun")["optimizer"]["lr"]
    rates = search_space(committed({"training.lr": own / 100}), "speedrun", [])["training.lr"].distribution
    assert rates.low == pytest.approx(own / 100) and rates.high > own


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("training.lr", "write it as KEY=VALUE"),
        ("training.lr=0.1", "a range is choice"),
        ("training.lr=log(0,1)", "two numbers above 0"),
        ("training.lr=uniform(2,1)", "the lower first"),
        ("training.lr=choice()", "nothing to choose"),
        ("training.rate=log(1,2)", "unknown key 'rate'"),
        ("training.flip=choice(none,sideways)", "should be 'none'"),
        ("epochs=choice(1,2)", "the search sets this itself"),
        ("data.split_seed=choice(1,2)", "the same training"),
    ],
)
def test_a_bad_range_is_refused_before_anything_runs(given, cause):
    with pytest.raises(HalftoneError, match=cause):
        search_space(small(), "tiny", [given])


@pytest.mark.slow
def test_a_killed_search_goes_on_and_its_winner_is_an_ordinary_experiment(dvc_project):
    project = dvc_project
    change(project, {"limit": 600, "recipes.tiny": {**STATEFUL, "phases": [], "augment": {}, "epochs": 5}})
    commit(project)
    change(project, {"training.lr": 1e-6})

    def state():
        return [run(project, "git", *words).stdout for words in (["status", "--branch", "--short"], ["diff"])]

    before = state()
    command = "halftone", "tune", "--trials", "3", "-S", "training.lr=choice(1e-5,0.01,1e30)", "--json"
    process = start(project, *command)
    wait_for(lambda: " val top1 " in process.log.read_text(), process, 0.1)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    first = run(project, "git", "for-each-ref", "refs/exps/??/*/*").stdout
    assert state() == before and first

    said = run(project, *command, "-j", "2").stdout
    trials = json.JSONDecoder().raw_decode(said[said.index("[\n") :])[0]
    assert [trial["params"]["training.lr"] for trial in trials] == [0.01, 1e-5, 1e30]
    assert trials[0]["validation"] > 0.5 > trials[1]["validation"] and "diverged" in trials[2]["error"]
    assert first in run(project, "git", "for-each-ref", "refs/exps/??/*/*").stdout and state() == before
    assert re.search(r"tiny .* better", said) and not list(project.glob(".work/tune/*/"))

    winner = trials[0]["experiment"]
    assert winner in run(project, "dvc", "exp", "list").stdout
    baseline = re.search(r"tune-\w+-baseline", said)[0]
    assert (
        run(project, "halftone", "review", winner, baseline, "--fail-on", "worse", check=False).returncode
        == 1
    )
    run(project, "dvc", "exp", "apply", winner)
    assert "up to date" in run(project, "dvc", "status").stdout
    assert summary(project)["tiny"]["val_top1"] == pytest.approx(trials[0]["validation"], abs=1e-4)
