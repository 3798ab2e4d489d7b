"""One step in PyTorch and in Oarlock, which must agree before a module is trained."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .. import _options, _running, _tensors, _training
from .._native import Error
from .objective import Objective

ROWS = 32
# A batch norm's count of its batches is in no export, and is worked out afterwards.
BATCH_COUNTER = "num_batches_tracked"
# At this rate one update of SGD is nearly all gradient, which can then be read off it to the last digits.
_RATE = 2.0**20
# What a tensor may differ by, as a share of its own size and of the size of all gradients together.
_SHARE_OF_OWN, _SHARE_OF_ALL = 1e-3, 1e-6
# A deep network magnifies rounding. A nudge of this size shows by how much, and several times that is allowed.
_NUDGE, _NUDGES_ALLOWED = 1e-6, 8


@dataclasses.dataclass
class Step:
    """What PyTorch makes of a batch. Tensors are listed by the `id` of the module's own."""

    loss: float
    gradients: dict[int, Tensor]
    buffers: dict[int, Tensor]
    has_drawn: bool


def step_in_torch(objective: Objective, arrays: Mapping[str, np.ndarray]) -> Step:
    def generators() -> list[Tensor]:
        device = objective.trained[0].device
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]

    with objective.on_trial(), torch.enable_grad():
        before, loss = generators(), objective(*objective.sample(arrays)).mean()
        if not loss.requires_grad:
            raise Error("the loss does not depend on any parameter that trains")
        found = torch.autograd.grad(loss, objective.trained, allow_unused=True, materialize_grads=True)
        gradients = {id(it): each.to_dense().cpu() for it, each in zip(objective.trained, found, strict=True)}
        buffers = objective.named_buffers(remove_duplicate=False)
        after = {id(objective.tensors.get(name)): it.detach().cpu().clone() for name, it in buffers}
        return Step(loss.item(), gradients, after, not all(map(torch.equal, before, generators())))


def _nudged_step(objective: Objective, arrays: Mapping[str, np.ndarray]) -> Step:
    values, generator = [it.data for it in objective.trained], torch.Generator().manual_seed(0)
    try:
        for it in objective.trained:
            it.data = it.data * (1 + _NUDGE * torch.randn(it.shape, generator=generator)).to(it.device)
        return step_in_torch(objective, arrays)
    finally:
        for it, earlier in zip(objective.trained, values, strict=True):
            it.data = earlier


def compare(objective: Objective, arrays: Mapping[str, np.ndarray], model: Path, frozen: list[str]) -> None:
    """Refuses unless the exported `model` takes the step that PyTorch takes on these rows."""
    for name, parameter in objective.named_parameters():
        if getattr(parameter, "_post_accumulate_grad_hooks", None):
            raise Error(f"{name} has a hook that runs after its gradient is summed, which an export loses")
    wanted, numbers = step_in_torch(objective, arrays), _plain_numbers(objective)
    if wanted.has_drawn:
        raise Error(
            "the module draws random numbers in a way that cannot be turned off, so its step cannot be compared "
            "with PyTorch's: pass `check=False` to train it all the same"
        )
    if not math.isfinite(wanted.loss) or not all(it.isfinite().all() for it in wanted.gradients.values()):
        raise Error(
            f"in PyTorch the loss ({wanted.loss}) or its gradient is not finite: check `data` and `loss`"
        )
    if not math.isclose(step_in_torch(objective, arrays).loss, wanted.loss, rel_tol=_SHARE_OF_ALL):
        raise Error(
            "the same rows give another loss when the module is called again, but an export keeps no state"
        )
    if counters := [name for name, value in _plain_numbers(objective).items() if numbers.get(name) != value]:
        raise Error(
            f"{counters[0]} changes with each call, but an export keeps no state: "
            "pass `check=False` if the loss never depends on it"
        )
    options = {"model": model, "freeze": frozen, "optimizer": "sgd", "lr": _RATE, "steps": 1, "batch": ROWS}
    words = _options.words("train", {**options, "shuffle": False, "places": 1})
    request = _training.Request(words, _tensors.native(arrays, "data"), wants_weights=True)
    history, weights = _running.run(lambda job: _training.train(job, request), {})
    stepped = {id(objective.tensors.get(name)): torch.from_numpy(it.copy()) for name, it in weights.items()}

    def differences(nudged: Step) -> list[str]:
        found, loss = [], history["loss"][0]
        rounding = _NUDGES_ALLOWED * abs(nudged.loss - wanted.loss)
        if not math.isclose(loss, wanted.loss, rel_tol=_SHARE_OF_OWN, abs_tol=_SHARE_OF_ALL + rounding):
            found.append(f"the loss is {loss:.6g}, where PyTorch's is {wanted.loss:.6g}")
        size_of_all = math.hypot(*(_size(it) for it in wanted.gradients.values()))
        for name, tensor in (*objective.named_parameters(), *objective.named_buffers()):
            if name.endswith(BATCH_COUNTER):
                continue
            start, key = tensor.detach().cpu(), id(tensor)
            ours, floor = stepped.get(key, start), _SHARE_OF_ALL * size_of_all
            if key in wanted.gradients:
                what, ours = f"the gradient of {name}", (start.double() - ours) / _RATE
                theirs, again = wanted.gradients[key], nudged.gradients[key]
            else:
                what, floor = f"the new value of {name}", _SHARE_OF_ALL
                theirs, again = wanted.buffers.get(key, start), nudged.buffers.get(key, start)
            off = _size(ours.double() - theirs.double())
            if off > _SHARE_OF_OWN * _size(theirs) + floor + _NUDGES_ALLOWED * _size(
                again.double() - theirs.double()
            ):
                found.append(f"{what} is off by {off:.3g}, where PyTorch's has the size {_size(theirs):.3g}")
        return found

    if differences(wanted) and (found := differences(_nudged_step(objective, arrays))):
        more = f", and {len(found) - 3} more differ" if len(found) > 3 else ""
        raise Error(
            f"Oarlock would not train this module as PyTorch does. In one step, {'; '.join(found[:3])}{more}. "
            "An export loses hooks on gradients, custom backward passes and state that Python keeps"
        )


def compare_modes(objective: Objective, arrays: Mapping[str, np.ndarray]) -> None:
    """Refuses if `eval()` changes more than dropout and batch norm, which are all that a run can switch."""
    results = []
    for may_train in (True, False):
        with objective.keeping_modes():
            for each in objective.module.modules():
                each.training = may_train and each.training and not getattr(each, "track_running_stats", False)
            with objective.on_trial(), objective.without_chance(), objective.with_output(), torch.no_grad():
                results.append(objective(*objective.sample(arrays)))
    try:
        torch.testing.assert_close(*results, rtol=_SHARE_OF_OWN, atol=1e-4, equal_nan=True)
    except (AssertionError, TypeError):
        raise Error(
            "the module computes something else after `eval()`, beside dropout and batch norm, but a saved run and "
            "`eval_data` would get its training branch: leave out `out` and `eval_data`, and evaluate it in PyTorch"
        ) from None


def _plain_numbers(objective: Objective) -> dict[str, str]:
    """The layers' attributes that could count the steps. As text, NaN equals itself."""
    layers = objective.named_modules()
    values = ((f"{name}.{key}", it) for name, layer in layers for key, it in vars(layer).items())
    return {name: repr(it) for name, it in values if isinstance(it, int | float)}


def _size(tensor: Tensor) -> float:
    """Its norm. A mask's infinities do not count."""
    return float(tensor.double().nan_to_num(0.0, 0.0, 0.0).norm())
