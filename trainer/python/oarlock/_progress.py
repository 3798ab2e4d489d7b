"""One line of progress, which rewrites itself in a terminal or a notebook."""

import datetime
import math
import shutil
import sys
import threading
import time
from typing import TextIO

from . import _native, _options

_BAR = 20
# Work that ends sooner shows nothing, so a grid search of small fits does not flicker.
_QUIET_SECONDS = 0.5
_INTERVAL_SECONDS = 0.25


def _stream(wanted: bool | None) -> TextIO | None:
    # Several workers would write over each other's line.
    is_alone = threading.current_thread() is threading.main_thread() and not _options.is_worker()
    if not (is_alone if wanted is None else wanted):
        return None
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        # A notebook shows standard error as a fault.
        return sys.stdout
    return sys.stderr if wanted or getattr(sys.stderr, "isatty", bool)() else None


class Meter:
    """Shows a job's updates if that is `wanted`, and by default if someone is watching."""

    def __init__(self, wanted: bool | None) -> None:
        self._stream = _stream(wanted)
        self._due = time.monotonic() + (0 if wanted else _QUIET_SECONDS)
        self._first: tuple[float, int] | None = None
        self._seen = self._width = 0

    def show(self, job: _native.Job) -> None:
        now, position = time.monotonic(), job.position()
        if self._stream is None or position is None or position[0] == 0:
            return
        step, total, epoch = position
        since, first_step = self._first = self._first or (now, step)
        if now < self._due or not (losses := job.losses(self._seen)):
            return
        self._due, self._seen = now + _INTERVAL_SECONDS, self._seen + len(losses)
        applied = [loss for loss in losses if not math.isnan(loss)]
        line = ("#" * (_BAR * step // total)).ljust(_BAR, "-") + f" {step}/{total} steps, epoch {epoch}, "
        line += f"loss {sum(applied) / len(applied):.4g}" if applied else "skipping"
        if step > first_step:
            left = (now - since) / (step - first_step) * (total - step)
            line += f", {datetime.timedelta(seconds=round(min(left, 1e9)))} left"
        self._write(line[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        if self._width:
            self._write("", end="\r")

    def _write(self, line: str, end: str = "") -> None:
        try:
            print("\r" + line.ljust(self._width), end=end, file=self._stream, flush=True)
            self._width = len(line)
        except (OSError, ValueError):
            # A terminal that has closed is no reason to stop training.
            self._stream, self._width = None, 0
