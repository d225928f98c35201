"""Run the 8-bit layers of a real model, MiniLM, and compare them with ONNX Runtime's bit for bit.

ONNX Runtime embeds some sentences and records what goes into and comes out of each MatMulInteger.
gemmsmith then repeats those 36 products on each device, with the weights packed once.

    pip install ".[examples]"
    python examples/minilm_layers.py ["A sentence of your own." ...]

The first run downloads the model (23 MB) from huggingface.co.
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from tokenizers import Padding, Tokenizer

import gemmsmith as gs

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife.",
    "It was the best of times, it was the worst of times, it was the age of wisdom.",
    "Alice was beginning to get very tired of sitting by her sister on the bank.",
    "All happy families are alike; each unhappy family is unhappy in its own way.",
    "Four score and seven years ago our fathers brought forth on this continent a new nation.",
    "There is grandeur in this view of life, with its several powers.",
    "The Analytical Engine weaves algebraical patterns just as the Jacquard loom weaves flowers and leaves.",
    "Call me Ishmael.",
]

# Without VNNI, ONNX Runtime adds pairs of uint8 × int8 products in 16 bits, which saturates.
# This model was quantized to weights within ±64, so it cannot: 2 × 255 × 64 < 2**15.
LARGEST_SAFE_WEIGHT = 64


@dataclass
class Layer:
    """A MatMulInteger node, with the values that it saw."""

    node: onnx.NodeProto
    activations: np.ndarray
    weights: np.ndarray
    activation_zero_point: np.ndarray
    weight_zero_points: np.ndarray
    result: np.ndarray


def tokenize(sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(sentences, padding=Padding())  # to the longest sentence
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(e, field) for e in encodings], np.int64) for name, field in fields.items()}


def start_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def record_layers(model: onnx.ModelProto, tokens: dict[str, np.ndarray]) -> list[Layer]:
    """Run the whole model, with each MatMulInteger's inputs and output added to the model's outputs."""
    nodes = [node for node in model.graph.node if node.op_type == "MatMulInteger"]
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    computed = sorted({name for node in nodes for name in (*node.input, *node.output)} - values.keys())
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in computed)
    values.update(zip(computed, start_session(model).run(computed, tokens), strict=True))
    return [Layer(node, *(values[name] for name in (*node.input, *node.output))) for node in nodes]


def onnxruntime_pass(model: onnx.ModelProto, layers: list[Layer]) -> Callable[[], object]:
    """The same layers and nothing else, as one graph whose weights ONNX Runtime packs in advance."""
    feed, constants = {}, []
    for layer in layers:
        a, b, a_zero_point, b_zero_point = layer.node.input
        feed |= {a: layer.activations, a_zero_point: layer.activation_zero_point}
        constants += [
            numpy_helper.from_array(layer.weights, b),
            numpy_helper.from_array(layer.weight_zero_points, b_zero_point),
        ]
    graph = helper.make_graph(
        [layer.node for layer in layers],
        "layers",
        [helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, x.shape) for name, x in feed.items()],
        [helper.make_empty_tensor_value_info(layer.node.output[0]) for layer in layers],
        constants,
    )
    session = start_session(helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version))
    return lambda: session.run(None, feed)


def gemmsmith_pass(layers: list[Layer], device: gs.Device) -> Callable[[], list]:
    # MatMulInteger has no scales: it returns the int32 sums.
    operands = [
        (
            gs.to_device(gs.Quantized(layer.activations, 1.0, layer.activation_zero_point), device),
            gs.pack_rhs(gs.Quantized(layer.weights, 1.0, layer.weight_zero_points, per="column"), device=device),
        )
        for layer in layers
    ]

    def run() -> list:
        results = [gs.matmul(activations, weights, out_dtype="int32") for activations, weights in operands]
        device.synchronize()
        return results

    return run


def median_milliseconds(run: Callable[[], object]) -> float:
    time.sleep(0.3)  # The last contender's threads spin for a while.
    times = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main(sentences: list[str]) -> int:
    model = onnx.load(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))
    tokens = tokenize(sentences)
    layers = record_layers(model, tokens)
    if any(np.abs(layer.weights, dtype=np.int16).max() > LARGEST_SAFE_WEIGHT for layer in layers):
        sys.exit(f"Weights past ±{LARGEST_SAFE_WEIGHT}: ONNX Runtime may saturate, so it cannot judge.")

    count, length = tokens["input_ids"].shape
    print(f"{MODEL}: {len(layers)} MatMulInteger layers on {count} x {length} tokens")
    print(f"{'ONNX Runtime on cpu':24}{median_milliseconds(onnxruntime_pass(model, layers)):9.2f} ms")
    all_match = True
    for device in gs.devices():
        run = gemmsmith_pass(layers, device)
        results = zip(run(), layers, strict=True)
        matches = sum(np.array_equal(gs.to_numpy(result), layer.result) for result, layer in results)
        verdict = f"{matches} of {len(layers)} layers match bit for bit"
        print(f"{'gemmsmith on ' + device.name:24}{median_milliseconds(run):9.2f} ms   {verdict}")
        all_match &= matches == len(layers)
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or SENTENCES))
