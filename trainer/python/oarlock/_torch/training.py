"""From a module and its tensors, through the export, the comparison and the training, back to the module."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import _native, _options, _running, _tensors, _training
from .._files import scratch
from .._native import Error
from . import comparison
from .objective import Objective


def fit(
    module: torch.nn.Module,
    data: Any,
    eval_data: Any,
    loss: Callable[[Any, Any], Any] | None,
    label: str,
    check: bool,
    progress: bool | None,
    options: dict[str, Any],
) -> _training.History:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"`module` must be a torch.nn.Module, not {type(module).__name__}")
    if loss is not None and not callable(loss):
        raise TypeError(f"`loss` must be a function, such as torch.nn.functional.cross_entropy, not {loss!r}")
    with _options.naming({}):
        _native.check_options(_options.words("train", options))
    arrays = _named(data, label, "data")
    scored = (
        None if eval_data is None else _tensors.native(_named(eval_data, label, "eval_data"), "eval_data")
    )
    taken = _taken(arrays, None if loss is None else label, options)
    freeze = options.get("freeze") or []
    objective = Objective(module, loss, freeze.split(",") if isinstance(freeze, str) else freeze)
    # Rows from all over the data, which may be sorted.
    rows = len(next(iter(taken.values())))
    spread = np.linspace(0, rows - 1, min(rows, comparison.ROWS)).astype(int)
    sample = {name: array[spread] for name, array in taken.items()}

    with scratch() as folder, _as_the_module(folder), objective.in_training():
        # A fault of the module itself shows here, in PyTorch's own words.
        first = comparison.step_in_torch(objective, sample)
        model, saves = folder / "module.onnx", options.get("out") is not None
        frozen = objective.export(sample, model, with_output=saves and loss is not None)
        if check and first.has_drawn:
            with objective.without_chance():
                plain = folder / "without-chance.onnx"
                comparison.compare(objective, sample, plain, objective.export(sample, plain))
        elif check:
            comparison.compare(objective, sample, model, frozen)
        if check and (saves or scored is not None):
            comparison.compare_modes(objective, sample)
        request = _training.Request(
            _options.words("train", options | {"model": model, "freeze": frozen}),
            _tensors.native(arrays, "data"),
            scored,
            alone=False,
            wants_weights=True,
            command=_training.shown_call("fit", options),
        )
        history, weights = _running.run(lambda job: _training.train(job, request), {}, progress, saves)
    _write_back(objective, weights, first, history)
    return history


def _named(data: Any, label: str, argument: str) -> dict[str, np.ndarray]:
    data = getattr(data, "tensors", data)
    if isinstance(data, tuple | list) and data:
        data = dict(zip([*(f"input{at}" for at in range(len(data) - 1)), label], data, strict=True))
    if not isinstance(data, Mapping) or not all(isinstance(name, str) for name in data):
        raise TypeError(f"`{argument}` must be a dict of tensors by name, a tuple of them or a TensorDataset")
    return _tensors.arrays(data, argument)


def _taken(
    arrays: Mapping[str, np.ndarray], label: str | None, options: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """What the module and its loss are called with, in order."""
    if label is not None and label not in arrays:
        raise Error(
            f"`data` has no entry {label!r}, only {list(arrays)}: name the one for the loss in `label`"
        )
    if reserved := {"loss", "output"} & arrays.keys():
        raise Error(
            f"`data` has an entry {reserved.pop()!r}, which is the name of a result: call it something else"
        )
    inputs = [name for name in arrays if name not in (label, options.get("weight"), options.get("group"))]
    return {name: arrays[name] for name in (inputs if label is None else [*inputs, label])}


@contextlib.contextmanager
def _as_the_module(folder: Path) -> Iterator[None]:
    """Keeps the temporary files' names out of messages."""
    try:
        yield
    except Error as error:
        message = str(error)
        for file in folder.glob("*.onnx"):
            message = message.replace(str(file), "the module")
        error.args = (message,)
        raise


def _write_back(
    objective: Objective,
    weights: Mapping[str, np.ndarray],
    first: comparison.Step,
    history: _training.History,
) -> None:
    """Copies into the module's own tensors, so that ties, devices and optimizers that refer to them hold."""
    summary = history["summary"]
    skipped = sum(map(math.isnan, history["loss"]))
    updates = summary["kept"]["step"] if "kept" in summary else summary["steps"] - skipped
    new = {
        name: torch.from_numpy(values.copy()) for name, values in weights.items() if name in objective.tensors
    }
    for name, counter in objective.named_buffers():
        if name.endswith(comparison.BATCH_COUNTER):
            new[name] = counter.cpu() + (first.buffers[id(counter)] - counter.cpu()) * updates
    with torch.no_grad():
        for name, values in new.items():
            objective.tensors[name].copy_(values)
