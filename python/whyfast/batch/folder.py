"""The output folder: whole parts only, one job at a time, and never another job's.

Until its job is done, a folder holds `UNFINISHED.json`, which says what the job is and makes
Parquet readers refuse it. After that it holds an empty `_SUCCESS`, and each part says the same.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from whyfast.errors import InputError, OutputError
from whyfast.storage import FORMAT, UNFINISHED, read_facts, write_atomically

_LOCK, _SUCCESS = "_lock", "_SUCCESS"


class Folder:
    """A folder that this process has claimed for a job."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, number: int) -> bool:
        """Whether a part has been written."""
        return self._part(number).exists()

    def write(self, number: int, content: Any) -> None:
        """Write a part."""
        write_atomically(self._part(number), content)

    def _part(self, number: int) -> Path:
        return self.path / f"part-{number:08d}.parquet"


@contextmanager
def claimed(path: Path, job: dict[str, Any], parts: int) -> Iterator[Folder]:
    """The folder for a job of so many parts. It is marked as finished if the block completes."""
    if path.exists() and not path.is_dir():
        raise OutputError(f"{path} is a file. The output is a folder of Parquet files.")
    path.mkdir(parents=True, exist_ok=True)
    _check_owner(path, job)
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise OutputError(f"Another job is writing to {path}. Wait for it to end.") from None
    try:
        _check_owner(path, job)
        folder = Folder(path)
        if not all(map(folder.has, range(parts))):
            manifest = json.dumps({"format": FORMAT, "job": job}, indent=2)
            write_atomically(path / UNFINISHED, manifest.encode())
            (path / _SUCCESS).unlink(missing_ok=True)
        yield folder
        for draft in path.glob("_*.draft"):
            draft.unlink()
        (path / _SUCCESS).touch()
        (path / UNFINISHED).unlink(missing_ok=True)
    finally:
        lock.release()


def _check_owner(path: Path, job: dict[str, Any]) -> None:
    """Refuse a folder that holds anything but this job's own output."""
    names = sorted(file.name for file in path.iterdir() if file.name[0] not in "._")
    if not names:
        return
    try:
        if UNFINISHED in names:
            earlier = json.loads((path / UNFINISHED).read_bytes())["job"]
        else:
            earlier = read_facts(path / names[0])["job"]
    except (InputError, KeyError, OSError, ValueError):
        raise OutputError(
            f"{path} holds other files, such as {names[0]}. Choose an empty folder."
        ) from None
    if changed := next((key for key in job if earlier.get(key) != job[key]), None):
        raise OutputError(
            f"{path} holds the output of a job that differs in its {changed}. "
            "Choose another folder, or delete this one to start afresh."
        )
