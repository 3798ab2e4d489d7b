"""Makes a long native call while the calling thread stays free to hear Ctrl-C, and to show progress."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TypeVar

from . import _native, _options
from ._progress import Meter

T = TypeVar("T")

_POLL_SECONDS = 0.1
# Work that has not heard its cancellation by then is left to end by itself.
_STOP_SECONDS = 0.5

log = logging.getLogger("oarlock")


def _hear(note: str) -> None:
    text = note.removeprefix("warning: ")
    level = logging.INFO if text == note else logging.WARNING
    if log.isEnabledFor(level):
        log.log(level, "%s", _options.reworded(text, {}))


_native.hear_notes(_hear)


def run(
    work: Callable[[_native.Job], T],
    arguments: Mapping[str, str],
    progress: bool | None = False,
    saves: bool = False,
) -> T:
    """Does `work` on another thread. If it `saves` a checkpoint when it is cancelled, that is waited for."""
    job, meter, outcome = _native.Job(), Meter(progress), Future[T]()

    def attempt() -> None:
        try:
            with _options.naming(arguments):
                outcome.set_result(work(job))
        except BaseException as error:  # noqa: BLE001
            outcome.set_exception(error)

    # An interrupted `join` can take a thread for ended, so an event tells the end.
    ended = threading.Event()
    outcome.add_done_callback(lambda _: ended.set())
    try:
        threading.Thread(target=attempt, name="oarlock").start()
        while not ended.wait(_POLL_SECONDS):
            meter.show(job)
    except BaseException:
        job.cancel()
        ended.wait(None if saves and job.position() else _STOP_SECONDS)
        raise
    finally:
        meter.clear()
    return outcome.result()
