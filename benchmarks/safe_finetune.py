"""`finetune` of a small network with BatchNorm on the coffee leaves, beside the same network frozen.

Nothing is set but the network. Usage: `python -m benchmarks.safe_finetune [TIMM_NAME]`.
"""

import subprocess
import sys

from benchmarks.real_photos import LABELS, location
from benchmarks.workspace import WORK, params_with, stage
from halftone.core.params import yaml_text
from halftone.core.runs import RECORD_FILE, RunName
from halftone.evaluate.run_record import RunRecord

VARIANTS = ["probe", "finetune"]


def main(model: str = "timm/mobilenetv4_conv_small.e2400_r224_in1k") -> None:
    (project := WORK / "safe-finetune").mkdir(parents=True, exist_ok=True)
    changes = {"dataset": str(location("leaves")), "variants": VARIANTS, **LABELS["leaves"]}
    changes |= {f"recipes.{name}.network.model": model for name in VARIANTS}
    (project / "params.yaml").write_text(yaml_text(params_with(changes)))
    steps = [("download",), ("preprocess",), ("features",)]
    for step in steps + [(step, name) for name in VARIANTS for step in ("train", "evaluate")]:
        subprocess.run(stage(*step), cwd=project, check=True, stdout=sys.stderr)
    for name in VARIANTS:
        record = RunRecord.load(project / RunName(name).scores_dir / RECORD_FILE)
        print(f"{name}: top-1 {record.val['top1']:.1%} on validation, {record.test.top1:.1%} on test")


if __name__ == "__main__":
    main(*sys.argv[1:])
