"""The shared storage that Ray Train keeps a job's checkpoints in."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

import pyarrow.fs

from halftone.core.errors import HalftoneError
from halftone.core.files import atomic_path
from halftone.train.job import Job

# The Ray runs that this work folder started. Others in the storage may be another machine's, still going.
OWN_RUNS_FILE = "ray-runs.txt"


class RayStorage:
    def __init__(self, job: Job) -> None:
        self._work_dir = job.work_dir
        given = job.runtime.ray.storage or str(job.work_dir / "ray")
        self.location = given if "://" in given else str(Path(given).expanduser().resolve())
        try:
            self._files, self._root = pyarrow.fs.FileSystem.from_uri(self.location)
            self._files.create_dir(self._root)
        except (OSError, ValueError) as error:
            raise HalftoneError(f"runtime.ray.storage: cannot use {given}: {error}") from None

    def new_run_name(self, suffix: str) -> str:
        name = f"{self._work_dir.name}-{suffix}"
        self._work_dir.mkdir(parents=True, exist_ok=True)
        with (self._work_dir / OWN_RUNS_FILE).open("a") as file:
            file.write(name + "\n")
        return name

    def fetch_progress(self) -> None:
        """Copy what earlier Ray runs of this job reported into the work folder, oldest first."""
        runs = [run for run in self._list(self._root) if run.base_name.startswith(self._work_dir.name)]
        reports = [
            entry for run in runs for entry in self._list(run.path) if entry.base_name.startswith("step-")
        ]
        for report in sorted(reports, key=lambda entry: entry.base_name):
            for file in self._list(report.path, recursive=True):
                if file.is_file:
                    target = self._work_dir / PurePosixPath(file.path).relative_to(report.path)
                    with suppress(FileNotFoundError), atomic_path(target) as partial:
                        pyarrow.fs.copy_files(file.path, str(partial), source_filesystem=self._files)

    def clear(self) -> None:
        for name in (self._work_dir / OWN_RUNS_FILE).read_text().split():
            with suppress(FileNotFoundError):
                self._files.delete_dir(f"{self._root}/{name}")

    def _list(self, folder: str, recursive: bool = False) -> list[pyarrow.fs.FileInfo]:
        return self._files.get_file_info(
            pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        )
