"""Imported first by every stage, so that --temp and --queue runs use their own copy of src/."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
