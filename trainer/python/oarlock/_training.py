"""The one call that trains, for the estimators and for `fit`."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from . import _native


class History(TypedDict):
    """What happened in training."""

    loss: list[float]
    """The loss of each update, or NaN for one that was skipped."""
    eval: list[dict[str, Any]]
    """The evaluation data's scores after epochs, each with its `epoch` and `after_step`."""
    summary: dict[str, Any]
    """What `oarlock train --json` prints."""


class Request(NamedTuple):
    words: list[str]
    data: _native.Rows
    eval_data: _native.Rows | None = None
    # With a list, the labels are classes: these, or if it is empty those that the data has.
    classes: list[str] | None = None
    # Whether to stay out of the job that a launcher's variables name.
    alone: bool = True
    wants_weights: bool = False
    # What the run's report says that it was started with.
    command: str = ""


def train(job: _native.Job, request: Request) -> tuple[History, dict[str, np.ndarray]]:
    """The history, and the dense weights if the request wants them."""
    summary, evaluations, weights = job.fit(request)
    scores = [{**line.pop("eval"), **line} for line in json.loads(evaluations)]
    arrays = {name: np.frombuffer(values, np.float32).reshape(shape) for name, shape, values in weights}
    return History(loss=job.losses(0), eval=scores, summary=json.loads(summary)), arrays


def shown_call(name: str, options: Mapping[str, Any]) -> str:
    """A call for a report that others may see. It leaves out paths, since folders name users and projects."""
    shown = {
        key: "…" if "/" in str(value) else repr(value) for key, value in options.items() if value is not None
    }
    return f"oarlock.{name}({', '.join(f'{key}={value}' for key, value in shown.items())})"
