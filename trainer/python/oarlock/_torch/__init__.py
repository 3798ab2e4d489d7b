"""`fit`: trains a PyTorch module in place. PyTorch is imported only when it is called."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _options
from .._training import History

if TYPE_CHECKING:
    import torch

# The module is the model, and has its own weights. The rest are for files and tables.
_LEFT_OUT = (
    "model",
    "init",
    "loss",
    "label",
    "positive",
    "classes",
    "dense",
    "sparse",
    "ignore",
    "share_keys",
)
_LEFT_OUT_SECTIONS = ("Click models", "Sparse table", "File format")


def fit(
    module: "torch.nn.Module",
    data: Mapping[str, Any] | Sequence[Any],
    *,
    loss: Callable[[Any, Any], Any] | None,
    label: str = "label",
    eval_data: Mapping[str, Any] | Sequence[Any] | None = None,
    check: bool = True,
    progress: bool | None = None,
    **options: Any,
) -> History:
    """Minimises `loss(module(*inputs), label)`, and leaves the trained weights and buffers in `module`.

    The module is exported to ONNX, so it must be one that `torch.onnx.export` can trace. Parameters with
    `requires_grad=False` stay as they are. After an error or Ctrl-C the whole module does.

    Args:
        module: Its parameters are float32.
        data: Tensors or arrays by name, with a row for each sample. The inputs go to the module in their order
            here. In a tuple or a `TensorDataset`, the last is the label.
        loss: Gives one number for the batch, or one for each row. With `None`, the module takes all of `data`
            and returns its own loss.
        label: The name of the label in `data`.
        eval_data: The same tensors for other rows, whose loss is taken after each epoch.
        check: First compares one step's loss and gradients with PyTorch's, and refuses on a difference.
        progress: Shows or hides the progress line. By default it shows in a terminal and in a notebook.
        **options: The options of `oarlock train`, such as `optimizer="sgd"`, `lr=0.1` or `shuffle=False`.

    Raises:
        oarlock.Error: An option is wrong, or the module cannot be trained as PyTorch would train it.
    """
    keywords = _options.keywords("train").items()
    known = [
        name
        for name, it in keywords
        if name not in _LEFT_OUT and not it.heading.startswith(_LEFT_OUT_SECTIONS)
    ]
    _options.check_known(options, known, "fit")
    try:
        import onnxscript  # noqa: F401

        from . import training
    except ImportError as error:
        raise ImportError(
            f"oarlock.fit needs PyTorch and its exporter: pip install 'oarlock[torch]' ({error})"
        ) from error
    return training.fit(module, data, eval_data, loss, label, check, progress, options)
