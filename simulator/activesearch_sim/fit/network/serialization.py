"""Writes a network as ONNX, and reads its weights back so that training can continue from the file."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch

_HALF_SUFFIX = ".float16"


def save_network(network: Any, inputs: Mapping[str, Any], output_names: Sequence[str], path: str) -> None:
    """Convolution weights are stored as float16. The runtime folds the casts and batch normalisation."""
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the exporter's deprecation notice
        torch.onnx.export(
            network.cpu().eval(),
            tuple(inputs.values()),
            exported,
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes={
                name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in (*inputs, *output_names)
            },
            do_constant_folding=False,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, name + _HALF_SUFFIX))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, path)


def load_weights(network: Any, path: str) -> None:
    """Load a file that `save_network` wrote."""
    graph = onnx.load(path).graph
    weights = {
        tensor.name.removesuffix(_HALF_SUFFIX): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in graph.initializer
    }
    # The exporter stores equal tensors once.
    aliases = (node for node in graph.node if node.op_type == "Identity" and node.input[0] in weights)
    assign_weights(network, weights | {node.output[0]: weights[node.input[0]] for node in aliases})


def assign_weights(network: Any, weights: Mapping[str, Any]) -> None:
    """Set every parameter and running statistic. `weights` may hold more."""
    missing_names = network.load_state_dict(weights, strict=False).missing_keys
    if missing_names := [name for name in missing_names if not name.endswith("num_batches_tracked")]:
        raise ValueError(f"the initial weights lack the tensor {missing_names[0]}")
