"""The labelling server, and what it leaves in the corrections file."""

import csv
import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from halftone.audit.findings import audit
from halftone.cli import app
from halftone.core.errors import HalftoneError
from halftone.core.web import listen
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit
from halftone.features.tables import AUDIT_TABLES, FeatureTable, TableList
from halftone.label import main
from tests.label.projects import CLASSES, CORRECTIONS, Tab, prepare, rows, write_photos
from tests.support import ROOT, run, small, write_params


def prepared_labels():
    splits = [PackedSplit(PREPARED_DIR, name) for name in SPLITS]
    return {
        file: names for one in splits for file, names in zip(one.files.names, one.label_names(), strict=True)
    }


def files_here():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}


def test_answers_reach_the_stage_with_their_origin_and_nothing_else_is_written(truth, flat_folder):
    before, tab = files_here(), Tab()
    assert tab.score() is None and not any("suggested" in card for card in tab.cards().values())
    given = tab.label_batch(truth)
    suggested, drawn = tab.cards(kind="suggested"), tab.cards(kind="random")
    assert (len(suggested), len(drawn)) == (24, 8)
    assert all(card["suggested"] == [truth[file]] for file, card in suggested.items())
    assert all(set(card) == {"file", "id", "aspect"} for card in drawn.values())
    tab.answer({file: truth[file] for file in suggested}, action="accept")
    assert tab.score()["photos"] == 8
    assert [path for path, time in files_here().items() if before.get(path) != time] == [CORRECTIONS]
    assert not any(
        cell[:1] == "=" for row in csv.reader(CORRECTIONS.read_text().splitlines()) for cell in row
    )

    prepare(flat_folder)
    assert prepared_labels() == {file: [truth[file]] for file in [*given, *suggested]}
    train = PackedSplit(PREPARED_DIR, "train")
    assert train.chosen.all() and {rows()[file][1] for file in train.files.names} == {
        "chosen",
        "chosen accepted",
    }
    assert {source for file, (_, source) in rows().items() if file not in train.files.names} == {"random"}
    # Preparing again, and a new server, change nothing about what comes next.
    assert list(Tab().cards(kind="random"))[:8] == list(drawn) and Tab().score() == tab.score()


def test_a_skipped_random_photo_widens_the_interval_and_can_be_taken_up_again(truth):
    tab = Tab()
    tab.label_batch(truth)
    before, skipped = tab.score(), list(tab.cards(kind="random"))[:3]
    tab.answer(dict.fromkeys(skipped, ()), action="skip")
    assert tab.score()["skipped"] == 3 and tab.score()["low"] < before["low"] - 0.1
    assert set(tab.cards("skipped")) == set(skipped) and not set(tab.cards()) & set(skipped)
    tab.answer({file: truth[file] for file in skipped}, view="skipped")
    assert (tab.score()["photos"], rows()[skipped[0]][1]) == (11, "random")


def test_a_confirmed_label_is_no_suspect_on_the_page_or_in_the_stage(truth, flat_folder):
    def suspects_of_the_stage():
        prepare(flat_folder)
        findings, _ = audit(FeatureTable.load(TableList.load(AUDIT_TABLES).paths()[0]), "made up")
        return {suspect.picture.file for suspect in findings.suspects}

    tab = Tab()
    tab.label_batch(truth)
    first, second, held_out = *list(tab.cards(kind="suggested"))[:2], next(iter(tab.cards(kind="random")))
    wrong = {file: CLASSES[CLASSES.index(truth[file]) - 1] for file in (first, second, held_out)}
    tab.label_batch(truth | wrong)
    assert {file: card["other"] for file, card in tab.cards("suspects").items()} == {
        file: [truth[file]] for file in (first, second)
    }
    assert suspects_of_the_stage() == set(wrong)
    tab.answer({first: wrong[first], second: truth[second]}, view="suspects")
    assert [rows()[file][1] for file in (first, second)] == ["chosen confirmed", "chosen fixed"]
    assert tab.cards("suspects") == {} and suspects_of_the_stage() == {held_out}


@pytest.mark.parametrize("action", ["keep", "drop"])
def test_copies_are_listed_until_they_are_kept_or_dropped(truth, action):
    tab = Tab()
    original, copy = tab.cards("copies")
    assert copy == original.replace(".png", " small.png")
    assert "only in the Label tab" in tab.answer({copy: "a"}, view="copies")["detail"]
    left = tab.answer(dict.fromkeys([original, copy][action == "drop" :], ()), "copies", action)["summary"]
    assert rows()[copy] == ("", "kept" if action == "keep" else "copy") and tab.cards("copies") == {}
    assert left["open"] == len(truth) - (action == "drop")


def test_several_labels_an_image(truth, flat_folder):
    sets = dict(zip(CLASSES, (["x;y", "z"], ["z"], []), strict=True))
    truth, tab = {file: sets[name] for file, name in truth.items()}, Tab()
    given = tab.label_batch(truth) | tab.label_batch(truth)
    assert all(card["suggested"] == truth[file] for file, card in tab.cards(kind="suggested").items())
    assert tab.score()["value"] == 1 and tab.cards("suspects") == {}
    prepare(flat_folder)
    assert prepared_labels() == given


def test_a_second_tab_and_a_hand_edit_are_not_overwritten(truth):
    first = Tab()
    second, (one, other, third, *rest) = Tab(first.session), first.cards()
    first.answer({one: "cat"})
    assert "another tab or by hand" in second.answer({one: "dog", other: "dog"})["detail"]
    assert rows() == {one: ("cat", "chosen")}
    CORRECTIONS.write_text(CORRECTIONS.read_text().replace("cat", "lynx") + f"{third},fox\n")
    undo = [{"file": one, "seen": first.seen[one], "restore": None}]
    assert (
        "by hand" in first.post("undo", undo)["detail"]
        and "by hand" in first.answer({third: "dog"})["detail"]
    )
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: Tab(first.session).answer({file: "LYNX"}), rest))
    labels = {file: label for file, (label, _) in rows().items()}
    assert labels == {one: "lynx", third: "fox"} | dict.fromkeys(rest, "lynx")


def test_a_damaged_file_is_named_and_left_alone(truth):
    tab = Tab()
    file = next(iter(tab.cards()))
    CORRECTIONS.write_text(damaged := f"file,label\n{file},cat\ngone.jpg,dog\n")
    assert "corrections.csv line 3: 'gone.jpg'" in tab.answer({file: "dog"})["detail"]
    assert CORRECTIONS.read_text() == damaged
    CORRECTIONS.write_text("file,label\n")
    for name, cause in (("unlabelled", "read as no label"), (" ", "needs a name")):
        assert cause in tab.answer({file: name})["detail"] and CORRECTIONS.read_text() == "file,label\n"
    assert "states" in tab.answer({file: "dog"})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "file,label,source\na/0.png,b,fixed\n"),
        (
            "\ufeffNote;Image;Class\r\nwhy;A/0.PNG;c\r\n\r\n1,5;b/1.png;a\r\n",
            "\ufeffNote;Image;Class;source\r\nwhy;A/0.PNG;b;fixed\r\n\r\n1,5;b/1.png;a;\r\n",
        ),
        ("file,label\na/0.png,c\na/0.png,c", "file,label,source\na/0.png,b,fixed\na/0.png,b,fixed\n"),
    ],
)
def test_the_files_dialect_and_other_cells_are_kept(tmp_path, monkeypatch, before, after):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", 12, in_folders=True)
    prepare(tmp_path / "photos")
    CORRECTIONS.write_bytes(before.encode())
    tab = Tab()
    tab.post("state", ["a/0.png"])
    assert "has one label" in tab.answer({"a/0.png": ["a", "b"]}, view="suspects")["detail"]
    tab.answer({"a/0.png": "b"}, view="suspects")
    assert CORRECTIONS.read_bytes() == after.encode()


def test_only_the_pages_files_and_the_datas_photos_are_served(truth):
    tab = Tab()
    card = next(iter(tab.cards().values()))
    for query in ("", "?large=true"):
        assert Image.open(io.BytesIO(tab.client.get(f"/images/{card['id']}{query}").content)).format == "JPEG"
    for path in (
        "/corrections.csv",
        "/images/corrections.csv",
        "/images/..%2Fcorrections.csv",
        "/..%2Fserver.py",
    ):
        assert tab.client.get(path).status_code == 404
    assert (
        tab.client.post("/api/state", json=[], headers={"Origin": "http://other.example"}).status_code == 403
    )


def test_the_server_imports_no_torch():
    code = "import sys, halftone.label.main, halftone.label.server; print('torch' in sys.modules)"
    assert run(ROOT, sys.executable, "-c", code).stdout.strip() == "False"


@pytest.fixture
def command(truth, monkeypatch):
    """Without DVC, which the browser's test runs."""
    write_params(Path(), small({"data.corrections": str(CORRECTIONS)}))
    monkeypatch.setattr(main, "run_stages", lambda: None)
    return lambda *options: CliRunner().invoke(app, ["label", *options], catch_exceptions=False).output


def test_the_list_is_the_pages_batch_and_label_studios_export_comes_back(truth, command):
    first = Tab().label_batch(truth)
    assert "first 8 were drawn at random" in command("--next", "32", "--csv", "next.csv")
    listed, page = list(csv.DictReader(Path("next.csv").read_text().splitlines())), Tab()
    assert list(listed[0]) == ["file", "suggested", "probability"]
    assert {row["file"][1:] for row in listed} == set(page.cards())
    assert [row["file"][1:] for row in listed if not row["suggested"]] == list(page.cards(kind="random"))

    def task(row):
        result = {"from_name": "choice", "type": "choices", "value": {"choices": [truth[row["file"][1:]]]}}
        return {"data": row, "annotations": [{"result": [result], "was_cancelled": row is listed[0]}]}

    Path("export.json").write_text(json.dumps(list(map(task, listed))))
    output = command("--import", "export.json")
    assert "Added 31 label(s)" in output and "warning: 1 validation or test photo(s)" in output
    answered = {row["file"][1:]: "chosen" if row["suggested"] else "random" for row in listed[1:]}
    assert {file: row for file, row in rows().items() if file not in first} == {
        file: (truth[file], source) for file, source in answered.items()
    }
    Path("other.csv").write_text(f"file,label\n{listed[1]['file']},cat\n")
    assert "already have another answer" in command("--import", "other.csv") and "cat" not in str(rows())


def test_bad_options_name_their_cause(command):
    with listen(0) as taken:
        for options, cause in (
            (["--port", str(taken.getsockname()[1])], "is in use"),
            (["--next", "5"], "go together"),
            (["--next", "5", "--csv", "corrections.csv"], "would overwrite answers"),
            (["--next", "5", "--csv", "params.yaml"], "is no list from --next"),
        ):
            with pytest.raises(HalftoneError, match=cause):
                command(*options)
