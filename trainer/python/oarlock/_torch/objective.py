"""A module and its loss as one module, and its export."""

import contextlib
import fnmatch
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from .._native import Error
from .chance import WithoutChance, without_inner_dropout

# PyTorch takes a size of 0 or 1 for a constant.
_TRACED_ROWS = 4


class Objective(nn.Module):
    """Takes the inputs and then the label, and gives the loss. The module's tensors have the prefix `module.`."""

    def __init__(
        self, module: nn.Module, loss: Callable[[Any, Any], Any] | None, freeze: Sequence[str]
    ) -> None:
        super().__init__()
        self.module, self.loss = module, loss
        self._gives_output, self._has_chance = False, True
        self.tensors: dict[str, Tensor] = dict(self.named_parameters(remove_duplicate=False))
        self.tensors.update(self.named_buffers(remove_duplicate=False))
        self._check_tensors()
        own = {
            name.removeprefix("module."): it
            for name, it in self.tensors.items()
            if name.startswith("module.")
        }
        frozen: set[int] = set()
        for pattern in freeze:
            if not (names := fnmatch.filter(own, pattern)):
                raise Error(f"`freeze`: the module has no parameter {pattern!r}")
            frozen.update(id(own[name]) for name in names)
        self.trained = [it for it in module.parameters() if it.requires_grad and id(it) not in frozen]
        if not self.trained:
            raise Error("the module has no parameter to train: each is frozen, or has `requires_grad=False`")

    def _check_tensors(self) -> None:
        starts: dict[int, Tensor] = {}
        for name, tensor in self.tensors.items():
            if nn.parameter.is_lazy(tensor):
                raise Error(f"{name} has no values yet: call the module once before `fit`")
            if (tensor.is_floating_point() or tensor.is_complex()) and tensor.dtype != torch.float32:
                raise Error(f"{name} is {tensor.dtype}, but training is in float32: call `module.float()`")
            first = starts.setdefault(tensor.data_ptr(), tensor)
            if tensor.numel() and first is not tensor and (first.requires_grad or tensor.requires_grad):
                raise Error(
                    f"{name} shares its memory with another tensor: to tie them, assign the Parameter itself"
                )

    def forward(self, *tensors: Tensor) -> Any:
        with contextlib.nullcontext() if self._has_chance else WithoutChance():
            output = self.module(*tensors) if self.loss is None else self.module(*tensors[:-1])
            value = output if self.loss is None else self.loss(output, tensors[-1])
        if not isinstance(value, Tensor) or not value.is_floating_point():
            raise TypeError(
                f"`loss` must give a tensor of floats, not {getattr(value, 'dtype', type(value))}"
            )
        # A loss for each row stays so, since rows may have weights.
        value = value.flatten(1).mean(1) if value.dim() > 1 else value
        return (value, output) if self._gives_output else value

    @contextlib.contextmanager
    def keeping_modes(self) -> Iterator[None]:
        """Puts each layer back in the mode that it had."""
        modes = [(each, each.training) for each in self.module.modules()]
        try:
            yield
        finally:
            for each, mode in modes:
                each.training = mode

    @contextlib.contextmanager
    def in_training(self) -> Iterator[None]:
        """Calls `train()` unless the user has, who may then have left some layers in evaluation mode."""
        with self.keeping_modes():
            if not self.module.training:
                self.module.train()
            yield

    @contextlib.contextmanager
    def without_chance(self) -> Iterator[None]:
        with without_inner_dropout(self):
            self._has_chance = False
            try:
                yield
            finally:
                self._has_chance = True

    @contextlib.contextmanager
    def with_output(self, is_wanted: bool = True) -> Iterator[None]:
        """Has `forward` give the module's output after the loss."""
        self._gives_output = is_wanted
        try:
            yield
        finally:
            self._gives_output = False

    @contextlib.contextmanager
    def on_trial(self) -> Iterator[None]:
        """Takes back what running the module does to its buffers, and to the random generators."""
        slots = [(each._buffers, dict(each._buffers)) for each in self.modules()]
        values = [(buffer, buffer.clone()) for buffer in self.buffers()]
        try:
            with torch.random.fork_rng({it.device.index for it in self.parameters() if it.is_cuda}):
                yield
        finally:
            for slot, earlier in slots:
                slot.update(earlier)
            for buffer, earlier_values in values:
                buffer.data.copy_(earlier_values)

    def sample(self, arrays: Mapping[str, np.ndarray]) -> tuple[Tensor, ...]:
        """The arrays as tensors of the types that the engine has."""

        def dtype(array: np.ndarray) -> Any:
            return {"f": np.float32, "b": bool}.get(
                array.dtype.kind, np.int32 if array.dtype == "i4" else np.int64
            )

        return tuple(
            torch.from_numpy(it.astype(dtype(it))).to(self.trained[0].device) for it in arrays.values()
        )

    def export(self, arrays: Mapping[str, np.ndarray], path: Path, with_output: bool = False) -> list[str]:
        """Writes the ONNX file, and gives the names of its tensors that must not train.

        `with_output` adds the module's output, for a saved run to predict.
        """
        sample = self.sample({name: it[np.arange(_TRACED_ROWS) % len(it)] for name, it in arrays.items()})
        shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in sample),)
        try:
            with self.with_output(with_output), self.on_trial(), _quietly(), torch.enable_grad():
                program = torch.onnx.export(
                    self,
                    sample,
                    input_names=list(arrays),
                    output_names=["loss", "output"][: 1 + with_output],
                    dynamic_shapes=shapes,
                    dynamo=True,
                    optimize=False,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise Error(
                f"PyTorch cannot export the module and its loss for any batch size: {cause}"
            ) from error
        assert program is not None
        for value in (
            value for node in program.model.graph for value in node.outputs if value.name in arrays
        ):
            # The exporter names a value for its op, so it may have taken the name of an input such as `embedding`.
            value.name = f"{value.name} (computed)"
        program.save(path)
        fixed = {id(it) for it in self.parameters()} - {id(it) for it in self.trained}
        for norm in self.modules():
            if isinstance(norm, _BatchNorm) and not norm.training:
                fixed |= {id(norm.running_mean), id(norm.running_var)}
        return [
            name for name in program.model.graph.initializers if id(self.tensors.get(name, self)) in fixed
        ]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own workings, and of training mode, which is wanted here."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        log.setLevel(level)
