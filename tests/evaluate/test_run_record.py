import json

import pytest

from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import RunRecord
from tests.report.synthetic import AWKWARD_CLASSES, run_record, training_record


def test_a_record_survives_saving_and_stays_short(tmp_path):
    plan = {"empty": {}, "phases": [{"size": 8}], "none": []}
    record = run_record("a.seed-1", AWKWARD_CLASSES, 10_000, training=training_record(70), plan=plan)
    record.save(tmp_path / "a.json")
    assert RunRecord.load(tmp_path / "a.json") == record
    assert (tmp_path / "a.json").read_bytes().count(b"\n") < 170


@pytest.mark.parametrize("packed", ["AAAA", "not base64", "eNpjAAAAAQAB"])
def test_damaged_outcomes_name_the_file(packed):
    content = run_record("a", ["x", "y"]).content()
    content["test"]["outcomes"]["packed_misses"] = packed
    with pytest.raises(HalftoneError, match=r"a\.json is damaged: test\.outcomes"):
        RunRecord.parse(json.dumps(content), "a.json")
