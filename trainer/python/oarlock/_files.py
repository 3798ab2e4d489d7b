"""Holds a run or an export without a folder.

A temporary folder that lived as long as a model would be left behind by every worker that is killed, and a
user's folder may be replaced at any time. So a model keeps the files themselves, and has a folder only for the
length of a call.
"""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from . import _native

# Larger files stay on the disk, where an open file outlives its name.
_LARGEST_IN_MEMORY = 16 << 20


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A private folder. Unlike `TemporaryDirectory`'s, it is not removed when a forked child exits."""
    folder = tempfile.mkdtemp(prefix="oarlock-")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _OpenFile:
    def __init__(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor).atexit = False
        # Opening this gives a position of its own, which no other thread or process moves.
        self.path = Path(f"/proc/self/fd/{descriptor}")

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (self.path.read_bytes(),)


class Files:
    """The files of a folder, as they were when this was made. A pickle of it holds their contents."""

    def __init__(self, folder: Path) -> None:
        paths = _native.stored_files(folder)
        self._contents = {
            path.name: _OpenFile(path) if path.stat().st_size > _LARGEST_IN_MEMORY else path.read_bytes()
            for path in paths
        }
        self._first = paths[0].name

    def are_still_in(self, folder: Path) -> bool:
        """Whether no other run or export has taken their place, so that all are of one."""
        try:
            return _native.stored_files(folder)[0].read_bytes() == self.description
        except _native.Error:
            return False

    @property
    def is_export(self) -> bool:
        return self._first == "export.json"

    @property
    def description(self) -> bytes:
        """What `run.json` or `export.json` holds."""
        held = self._contents[self._first]
        return held if isinstance(held, bytes) else held.path.read_bytes()

    def lay_out(self, folder: Path) -> Path:
        """Makes a folder from which this process can read them."""
        folder.mkdir()
        for name, held in self._contents.items():
            if isinstance(held, bytes):
                (folder / name).write_bytes(held)
            else:
                (folder / name).symlink_to(held.path)
        return folder
