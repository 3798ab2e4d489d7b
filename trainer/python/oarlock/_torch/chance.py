"""Takes the random numbers out of a module, since Oarlock does not draw the ones that PyTorch does."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Neither is a mean, at which a mistake in the term that it multiplies would not show.
_UNIFORM, _NORMAL = 0.625, 0.25
# Where `scaled_dot_product_attention` has its `dropout_p`.
_RATE_POSITION = 4


def _filled(make: Callable[..., Tensor], value: float) -> Callable[..., Tensor]:
    return lambda *args, generator=None, **kwargs: make(*args, **kwargs) * value


def _bernoulli(input: Tensor, p: Any = None, **_: Any) -> Tensor:
    return input.detach() if p is None else torch.ones_like(input) * p


def _attention(*args: Any, dropout_p: float = 0.0, **kwargs: Any) -> Tensor:
    args = tuple(0.0 if position == _RATE_POSITION else arg for position, arg in enumerate(args))
    return nn.functional.scaled_dot_product_attention(*args, **kwargs)


_STAND_INS: dict[str, Callable[..., Tensor]] = {
    "rand": _filled(torch.ones, _UNIFORM),
    "rand_like": _filled(torch.ones_like, _UNIFORM),
    "randn": _filled(torch.ones, _NORMAL),
    "randn_like": _filled(torch.ones_like, _NORMAL),
    "bernoulli": _bernoulli,
    "bernoulli_": lambda input, p=0.5, **_: input.copy_(_bernoulli(input, p)),
    "uniform_": lambda input, low=0.0, to=1.0, **_: input.fill_(low + (to - low) * _UNIFORM),
    "normal": lambda mean=0.0, std=1.0, size=(), **_: mean + std * _NORMAL * torch.ones(size),
    "normal_": lambda input, mean=0.0, std=1.0, **_: input.fill_(mean + std * _NORMAL),
    "scaled_dot_product_attention": _attention,
}


class WithoutChance(TorchFunctionMode):
    """Within this, dropout drops nothing, and noise is a constant."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name.removeprefix("feature_").removeprefix("alpha_").rstrip("_123d") == "dropout":
            return args[0] if args else kwargs["input"]
        return _STAND_INS.get(name, func)(*args, **kwargs)


@contextlib.contextmanager
def without_inner_dropout(module: nn.Module) -> Iterator[None]:
    """These layers drop inside one call of PyTorch's, where `WithoutChance` does not see it."""
    layers = [it for it in module.modules() if isinstance(it, nn.MultiheadAttention | nn.RNNBase)]
    rates = [layer.dropout for layer in layers]
    try:
        for layer in layers:
            layer.dropout = 0.0
        yield
    finally:
        for layer, rate in zip(layers, rates, strict=True):
            layer.dropout = rate
