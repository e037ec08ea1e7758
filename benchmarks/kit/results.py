"""`results.json`: what each job measured. It is also all that a later call needs to go on."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

RESULTS_FILE = "results.json"
FORMAT_VERSION = 1
DONE, FAILED, OUT_OF_MEMORY, CUT_SHORT = "done", "failed", "out of memory", "cut short"


@dataclass
class Outcome:
    state: str
    seconds: float = 0.0
    # Each line of figures that the job reported.
    figures: list[dict[str, Any]] = field(default_factory=list)
    # The end of its output.
    output: str = ""
    # It was cut short although it had all the time that a first try gets.
    overran: bool = False

    def values(self, key: str) -> list[Any]:
        return [line[key] for line in self.figures if key in line]

    def median(self, key: str) -> float:
        return statistics.median(self.values(key))

    @property
    def card(self) -> str:
        return "".join(self.values("card")[:1])


@dataclass
class Results:
    rehearsal: bool
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        """From the file, or from its folder."""
        path = path / RESULTS_FILE if path.is_dir() else path
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] != FORMAT_VERSION:
                raise SystemExit(f"{path} was written by another version of the kit")
            return cls(content["rehearsal"], {name: Outcome(**own) for name, own in content["jobs"].items()})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"{path} holds no results of the kit ({error!r})") from None

    def save(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, "rehearsal": self.rehearsal}
        jobs = {name: asdict(outcome) for name, outcome in self.outcomes.items()}
        partial = folder / f"{RESULTS_FILE}.partial"
        partial.write_text(json.dumps(content | {"jobs": jobs}, indent=1))
        partial.replace(folder / RESULTS_FILE)

    def state(self, name: str) -> str:
        return self.outcomes[name].state if name in self.outcomes else "not run"

    def has_run(self, name: str) -> bool:
        return self.state(name) in (DONE, FAILED, OUT_OF_MEMORY)

    def overran(self, name: str) -> bool:
        return name in self.outcomes and self.outcomes[name].overran
