import re

from tests.support import ROOT


def manuals_caller():
    """The program in the manual that calls an exported file."""
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/shipping.md").read_text("utf-8"))
    (code,) = [block for block in blocks if "InferenceSession" in block]
    return code
