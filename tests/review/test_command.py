import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from halftone.cli.review import review
from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import RunRecord
from tests.review.project import commit, cripple_small, git, recipe, set_params, train

pytestmark = pytest.mark.usefixtures("project")

app = typer.Typer()
app.command()(review)


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def verdicts(*arguments):
    return {name: row["verdict"] for name, row in json.loads(run(*arguments, "--json").stdout).items()}


def edit_record(name, edit):
    path = Path(f"metrics/runs/{name}.json")
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def test_a_revision_against_itself_is_equivalent():
    result = run("HEAD", "HEAD", "--json", "--fail-on", "worse", "--fail-on", "stale")
    assert (result.exit_code, result.stderr) == (0, "")
    for row in json.loads(result.stdout).values():
        assert (row["delta"], row["low"], row["high"], row["verdict"]) == (0, 0, 0, "equivalent")
    assert "the same model" in run().stdout and "seed noise" not in run().stdout


@pytest.mark.parametrize("project", ["", "a folder/vision"], indirect=True)
def test_a_crippled_rate_is_worse_and_fails_the_gate(project):
    cripple_small()
    assert verdicts() == {"small": "worse", "big": "equivalent"}
    assert verdicts("workspace", "main") == {"small": "better", "big": "equivalent"}
    assert run().exit_code == 0
    result = run("--fail-on", "worse")
    assert (result.exit_code, result.stderr) == (1, "--fail-on worse: failed for small\n")
    assert "recipes.small.optimizer.lr" in result.stdout
    assert "seed noise is not measured" in result.stdout
    row = json.loads(run("--json").stdout)["small"]
    assert -1 < row["low"] < row["delta"] < row["high"] < -0.3
    assert row["delta"] == pytest.approx(row["top1"][1] - row["top1"][0])


def test_it_works_in_a_fresh_clone(tmp_path, monkeypatch):
    cripple_small()
    commit()
    git("clone", "--quiet", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    assert verdicts("HEAD~1", "origin/main") == verdicts("HEAD~1") == {"small": "worse", "big": "equivalent"}


def test_extra_seeds_make_the_verdict_cover_seed_noise():
    set_params(extra_seeds=[1, 2])
    train()
    commit()
    set_params(recipes={"small": recipe(0.2), "big": recipe()})
    train()
    row = json.loads(run("--json").stdout)["small"]
    assert (row["verdict"], row["seeds"], row["covers_seed_noise"]) == ("better", [3, 3], True)
    assert "is not measured" not in run().stdout
    set_params(extra_seeds=[1])
    assert json.loads(run("--json").stdout)["small"]["seeds"] == [3, 2]


def test_one_collapsed_seed_of_three_fails_the_gate():
    set_params(extra_seeds=[1, 2])
    train()
    commit()
    record = RunRecord.load(path := Path("metrics/runs/small.seed-2.json"))
    labels = record.test.outcomes.labels
    record.test.outcomes = record.test.outcomes.pack(labels, np.zeros_like(labels), len(record.classes))
    record.model_digest, record.test.loss = None, 1.1
    record.save(path)
    done = run("--json", "--fail-on", "worse")
    row = json.loads(done.stdout)["small"]
    assert (done.exit_code, row["verdict"], row["collapsed"]) == (1, "worse", [0, 1]) and row["high"] > 0
    assert "| 1 of 3 runs collapsed |" in run("--md").stdout
    mended = run("workspace", "HEAD", "--md", "--fail-on", "worse")
    assert mended.exit_code == 0 and "0 of 3 runs collapsed, and 1 of 3 runs before" in mended.stdout


def test_another_seed_is_inconclusive_until_the_margin_is_wide():
    set_params(seed=7)
    train()
    row = json.loads(run("--json").stdout)["small"]
    assert row["verdict"] == "inconclusive"
    assert run().stdout.count("To settle") == 1
    set_params(review={"margin": 10})
    assert verdicts()["small"] == "equivalent"


def test_a_narrow_terminal_keeps_figures_and_remarks_whole(monkeypatch):
    set_params(seed=7, recipes={"small": recipe(0.2), "big": recipe()})
    train()
    row = json.loads(run("--json").stdout)["small"]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    shown = run().stdout
    assert f"{100 * row['low']:+.2f} to {100 * row['high']:+.2f}" in shown
    assert "small: it would take seed noise of" in shown


def test_class_names_stay_text_on_the_terminal_and_in_markdown():
    cripple_small()
    shown = run().stdout
    assert "[bold]dog[/] -" in shown
    assert "<b>|owl\\x1b[31m -" in shown
    page = MarkdownIt("commonmark").enable("table").render(run("--md").stdout)
    assert "&lt;b&gt;|owl\\x1b[31m -" in page
    assert page.count("<table>") == 4


@pytest.mark.parametrize(
    ("precision", "training", "shown", "hidden"),
    [
        ("fp16", {}, "1,234 → 2,469 (+100 %)", "emulated"),
        ("fp16", {"emulated": True}, "emulated: says nothing", "+100 %"),
        ("fp32", {}, "probably noise", "+100 %"),
        ("fp16", {"other_load": 0.5}, "busy with other work", "+100 %"),
        ("fp32", {"name": "Another CPU"}, "the hardware differs", "2,469"),
    ],
)
def test_speed_is_compared_only_where_that_is_fair(precision, training, shown, hidden):
    set_params(precision=precision)
    train(images_per_s=2469, **training)
    assert shown in run().stdout
    assert hidden not in run().stdout


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (
            {"recipes": {"small": recipe(0.2), "big": recipe()}},
            "for small: trained with another optimizer.lr",
        ),
        ({"precision": "fp16"}, "for small, big: trained with another precision"),
        ({"data": {"split_seed": 1}}, "prepared with another data.split_seed"),
        ({"limit": 10}, "prepared with another limit."),
        ({"extra_seeds": [4]}, "small.seed-4 has no results"),
        ({"precision": "fp61"}, "its parameters cannot be checked"),
    ],
)
def test_stale_metrics_are_flagged(changes, reason):
    set_params(**changes)
    assert reason in run().stdout
    result = run("--json", "--fail-on", "stale")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["small"]["stale"]
    assert "Stale metrics in workspace" in result.stderr


def test_an_old_revision_stays_readable():
    edit_record("small", lambda record: record["plan"]["recipe"].pop("augment"))
    edit_record("small", lambda record: record["plan"]["recipe"].update(retired_key=1))
    assert "Stale" not in run().stdout
    set_params(recipes={"small": recipe() | {"retired_key": 1}, "big": recipe()})
    commit()
    cripple_small()
    assert verdicts()["small"] == "worse"
    assert "Stale metrics in HEAD for small" in run().stdout


def test_another_spelling_of_a_number_is_no_change():
    cripple_small()
    commit()
    path = Path("params.yaml")
    assert "1.0e-05" in path.read_text()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"1.0e-05", b"1e-5").replace(b"\n", b"\r\n"))
    assert "No parameter changed" in run().stdout
    assert "Stale" not in run().stdout


def test_a_deselected_variant_is_named_but_not_compared():
    set_params(variants=["big"])
    assert verdicts() == {"big": "equivalent"}
    assert "Only in HEAD, so not compared: small" in run().stdout


@pytest.mark.parametrize(
    ("prepare", "arguments", "message"),
    [
        (lambda: (set_params(limit=300), train()), [], "different test sets"),
        (
            lambda: edit_record("big", lambda record: record.update(test_digest="other")),
            [],
            "different test sets",
        ),
        (lambda: None, ["no-such"], "'no-such' is not a Git revision, a DVC experiment"),
        (lambda: None, ["--", "--all"], "is not a Git revision"),
        (lambda: None, ["^HEAD"], "is not a Git revision"),
        (lambda: None, ["--md", "--json"], "not both"),
        (lambda: set_params(review={"margin": -1}), [], "review.margin"),
        (lambda: shutil.rmtree("metrics"), [], "workspace has no results"),
        (lambda: shutil.rmtree(".git"), [], "not a git repository"),
        (lambda: Path("params.yaml").unlink(), [], "project's root"),
        (lambda: Path("metrics/runs/big.json").write_text("<<<<<<<"), [], "big.json in workspace is damaged"),
        (
            lambda: (set_params(variants=["new"], recipes={"new": recipe()}), train()),
            [],
            "no variant to compare",
        ),
    ],
)
def test_bad_input_names_its_cause(prepare, arguments, message):
    prepare()
    with pytest.raises(HalftoneError, match=message):
        run(*arguments)


@pytest.mark.parametrize("project", ["vision"], indirect=True)
def test_a_real_dvc_experiment_is_found_by_name(project, pytestconfig, monkeypatch):
    def dvc(*arguments):
        subprocess.run([sys.executable, "-m", "dvc", *arguments], check=True, capture_output=True)

    monkeypatch.setenv("PYTHONPATH", f"{pytestconfig.rootpath}:{pytestconfig.rootpath / 'src'}")
    stage = {
        "cmd": f'"{sys.executable}" -c "from tests.review.project import train; train()"',
        "params": ["recipes"],
        "outs": [{"metrics/runs": {"cache": False}}],
    }
    Path("dvc.yaml").write_text(yaml.safe_dump({"stages": {"train": stage}}))
    dvc("init", "--subdir")
    with Path(".dvc/config").open("a") as config:
        config.write("[core]\n    check_update = false\n    analytics = false\n")
    commit()
    dvc("exp", "run", "--temp", "--name", "slow-rate", "-S", "recipes.small.optimizer.lr=1e-5")
    assert verdicts() == {"small": "equivalent", "big": "equivalent"}
    assert verdicts("HEAD", "slow-rate") == {"small": "worse", "big": "equivalent"}
    assert "Stale" not in run("HEAD", "slow-rate").stdout

    # The same name on a later commit: HEAD's own wins, and with neither on HEAD the name is ambiguous.
    commit()
    assert verdicts("HEAD", "slow-rate")["small"] == "worse"
    head = git("rev-parse", "HEAD")
    git("update-ref", f"refs/exps/{head[:2]}/{head[2:]}/slow-rate", head)
    assert verdicts("HEAD", "slow-rate")["small"] == "equivalent"
    commit()
    with pytest.raises(HalftoneError, match="several experiments"):
        run("HEAD", "slow-rate")


def test_the_command_is_light_to_import_and_never_loads_torch(pytestconfig):
    code = (
        "import sys; from halftone import cli\n"
        "assert not {'numpy', 'scipy'} & set(sys.modules)\n"
        "cli.review.review()\n"
        "assert not {'torch', 'matplotlib', 'dvc'} & set(sys.modules)"
    )
    path = f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath / 'src')!r})\n"
    assert "equivalent" in subprocess.check_output([sys.executable, "-c", path + code], text=True)
