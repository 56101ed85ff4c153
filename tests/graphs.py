"""Small ONNX models with random weights."""

import numpy as np
import pytest


def scaling_graph(inputs, outputs=("output",), seed=0, dtype=np.float32, unused=None):
    """Each output is its input times weights near 0.8, one for each place along the last axis.

    Args:
        inputs: Their shapes, by name.
        unused: More inputs, which nothing reads.
    """
    onnx = pytest.importorskip("onnx", reason="needs onnx and onnxruntime")
    make, rng = onnx.helper, np.random.default_rng(seed)
    kind = make.np_dtype_to_tensor_dtype(np.dtype(dtype))
    pairs = list(zip(inputs, outputs, strict=True))
    weights = {x: rng.uniform(0.7, 0.9, shape[-1]).astype(dtype) for x, shape in inputs.items()}
    graph = make.make_graph(
        [make.make_node("Mul", [x, f"{x}_weights"], [y]) for x, y in pairs],
        "scaling",
        [make.make_tensor_value_info(x, kind, s) for x, s in (inputs | (unused or {})).items()],
        [make.make_tensor_value_info(y, kind, inputs[x]) for x, y in pairs],
        [onnx.numpy_helper.from_array(w, f"{x}_weights") for x, w in weights.items()],
    )
    return make.make_model(graph, ir_version=9, opset_imports=[make.make_opsetid("", 18)])


def saved(graph, path, external=False):
    import onnx

    path.parent.mkdir(exist_ok=True)
    options = {"location": f"{path.stem}.weights", "size_threshold": 0}
    onnx.save(graph, path, save_as_external_data=external, **options)
    return str(path)


def session_of(graph):
    """From a graph, or from a path."""
    runtime = pytest.importorskip("onnxruntime", reason="needs onnx and onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    source = graph if isinstance(graph, str) else graph.SerializeToString()
    return runtime.InferenceSession(source, options)
