"""ONNX Runtime's QLinearMatMul, as a model of that one operator."""

from __future__ import annotations

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from gemmsmith.bench.contender import Contender, Entry
from gemmsmith.bench.workload import Workload
from gemmsmith.cores import core_count

_THREADS = core_count()
_OPSET, _IR_VERSION = 13, 7


def _prepare(workload: Workload) -> Contender:
    model, feed = _model(workload)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _THREADS
    run = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run
    outputs = ["y"]
    # For a new result on each call, `run` costs less than I/O binding or OrtValues.
    return Contender([lambda: run(outputs, feed)], lambda results: np.asarray(results[0]))


def _model(workload: Workload) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model, and the inputs that it takes on each call."""
    constants: dict[str, np.ndarray] = {
        "y_scale": np.array(workload.output.scale, np.float32),
        "y_zero": np.array(workload.output.zero_point, np.uint8),
    }
    feed, nodes = {}, []
    for name, operand, storage in zip("ab", (workload.a, workload.b), workload.shape.layout, strict=True):
        constants[f"{name}_scale"] = np.array(operand.scale)
        constants[f"{name}_zero"] = np.array(operand.zero_point, np.uint8)
        if name == "b" and workload.shape.constant_b:
            constants[name] = operand.data
        elif storage == "T":
            # Its own Transpose is faster than the copy that it would ask NumPy for.
            feed[f"{name}_stored"] = operand.data.mT
            order = [1, 0] if operand.data.ndim == 2 else [0, 2, 1]
            nodes.append(helper.make_node("Transpose", [f"{name}_stored"], [name], perm=order))
        else:
            feed[name] = operand.data
    arguments = ["a", "a_scale", "a_zero", "b", "b_scale", "b_zero", "y_scale", "y_zero"]
    graph = helper.make_graph(
        [*nodes, helper.make_node("QLinearMatMul", arguments, ["y"])],
        "product",
        [helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, x.shape) for name, x in feed.items()],
        [helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), feed


ENTRY = Entry("ONNX Runtime", _prepare, f"{onnxruntime.__version__}, QLinearMatMul on {_THREADS} threads")
