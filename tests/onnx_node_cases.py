"""Writes the ONNX project's node tests for some ops as files. Usage: onnx_node_cases.py FOLDER OP...

A case's folder has `model.onnx`, `input_N.pb`, `output_N.pb`, and `tolerance` with rtol and atol.
"""

import importlib
import pkgutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node


def main() -> None:
    folder, ops = Path(sys.argv[1]), set(sys.argv[2:])
    warnings.simplefilter("ignore")
    # Importing a module computes its cases, which for all ops takes long.
    prefixes = tuple(op.lower() for op in ops)
    for module in pkgutil.iter_modules(node.__path__):
        name = module.name.replace("_", "")
        if name in prefixes or name in ("batchnorm", "greaterequal", "lessequal", "rangeop"):
            importlib.import_module(f"{node.__name__}.{module.name}")
    cases = [case for case in node._NodeTestCases if "_expanded" not in case.name]
    cases = [case for case in cases if all(part.op_type in ops for part in case.model.graph.node)]
    untested = ops - {part.op_type for case in cases for part in case.model.graph.node}
    if untested:
        sys.exit(f"no cases for {sorted(untested)}")
    for case in cases:
        out = folder / case.name
        out.mkdir()
        onnx.save(case.model, out / "model.onnx")
        (out / "tolerance").write_text(f"{case.rtol} {case.atol}")
        for kind, values in zip(("input", "output"), case.data_sets[0], strict=True):
            for index, value in enumerate(values):
                if isinstance(value, np.ndarray | np.generic):
                    value = numpy_helper.from_array(np.asarray(value))
                if isinstance(value, onnx.TensorProto):
                    onnx.save_tensor(value, out / f"{kind}_{index}.pb")


if __name__ == "__main__":
    main()
