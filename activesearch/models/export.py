"""Exports a Hugging Face model to ONNX: `python export.py SOURCE_DIRECTORY OUTPUT_DIRECTORY`.

This is the only file that uses torch. It imports nothing from activesearch, so that another environment's
Python can run it. It adds the labels to OUTPUT_DIRECTORY/model.json, and writes model.onnx and samples.npz
there. samples.npz holds alternating inputs and torch outputs, against which the caller verifies the export.
"""

import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

_TIMM_KEY_REPLACEMENTS = {
    r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
    r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
    **{rf"(?<=\d)\.conv{i + 1}\.": f".layer.{i}.convolution." for i in range(3)},
    **{rf"(?<=\d)\.bn{i + 1}\.": f".layer.{i}.normalization." for i in range(3)},
    **{rf"\.model\.layer{i + 1}\.": f".model.encoder.stages.{i}.layers." for i in range(4)},
}


def _load_detector(source_directory: Path) -> tuple[Any, Any]:
    """Return the model in `source_directory`, and transformers' loading info."""
    import transformers
    from safetensors.torch import load_file

    raw_config = json.loads((source_directory / "config.json").read_bytes())
    is_resnet = raw_config.get("backbone") in ("resnet50", "resnet101")
    has_timm_resnet = raw_config.get("use_timm_backbone", True) and is_resnet
    if raw_config["model_type"] != "detr" or not has_timm_resnet or raw_config.get("dilation"):
        return transformers.AutoModelForObjectDetection.from_pretrained(  # type: ignore[no-any-return]
            source_directory, output_loading_info=True
        )
    # timm needs torchvision, so load its ResNet weights into transformers' identical network by renaming.
    depths = [3, 4, 6 if raw_config["backbone"] == "resnet50" else 23, 3]
    backbone = transformers.ResNetConfig(depths=depths, out_features=["stage4"])
    raw_config = {key: value for key, value in raw_config.items() if "backbone" not in key}
    weights = load_file(source_directory / "model.safetensors")
    for pattern, replacement in _TIMM_KEY_REPLACEMENTS.items():
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    config = transformers.DetrConfig(**raw_config, backbone_config=backbone)
    return transformers.DetrForObjectDetection.from_pretrained(  # type: ignore[no-any-return]
        None, config=config, state_dict=weights, output_loading_info=True
    )


def _freeze_position_embeddings(model: Any, height: int, width: int) -> None:
    """Replace the interpolation of position embeddings by its result at `height` × `width`.

    RF-DETR uses antialiased bicubic interpolation, which the ONNX exporter does not support.
    """
    import torch

    for module in model.modules():
        if hasattr(module, "interpolate_pos_encoding"):
            with torch.no_grad():
                tokens = torch.zeros(1, 1, module.position_embeddings.shape[-1])
                constant = module.interpolate_pos_encoding(tokens, height, width).clone()
            module.interpolate_pos_encoding = lambda *_, constant=constant: constant


def export_model(source_directory: Path, output_directory: Path) -> None:
    import torch
    import transformers

    metadata = json.loads((output_directory / "model.json").read_bytes())
    if metadata["kind"] == "features":
        model, loading_info = transformers.AutoModel.from_pretrained(
            source_directory, output_loading_info=True
        )
        output_names, input_shapes = ["last_hidden_state"], [(224, 280), (154, 112)]
    else:
        model, loading_info = _load_detector(source_directory)
        output_names = ["logits", "pred_boxes"]
        input_shapes = [tuple(metadata["size"][::-1])] if metadata["size"] else [(512, 704), (320, 448)]
        labels_by_index = model.config.id2label
        metadata["labels"] = [labels_by_index.get(index, "N/A") for index in range(max(labels_by_index) + 1)]
    if loading_info["missing_keys"]:
        raise ValueError(f"the weights lack the key {min(loading_info['missing_keys'])}")

    class ExportWrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.float()

        def forward(self, pixel_values: Any, pixel_mask: Any = None) -> tuple[Any, ...]:
            mask_argument = {} if pixel_mask is None else {"pixel_mask": pixel_mask}
            result = self.model(pixel_values=pixel_values, **mask_argument)
            return tuple(result[name] for name in output_names)

    wrapper = ExportWrapper().eval()
    torch.manual_seed(0)
    inputs = [
        torch.nn.functional.interpolate(torch.randn(1, 3, 9, 9), size, mode="bicubic")
        for size in input_shapes
    ]
    arguments = {"pixel_values": inputs[0]}
    if (
        metadata["size"]
        and metadata["resize"]
        and "pixel_mask" in inspect.signature(model.forward).parameters
    ):
        arguments["pixel_mask"] = torch.ones(1, *input_shapes[0], dtype=torch.int64)
    with torch.no_grad():
        samples = []
        for input_tensor in inputs:
            samples += [input_tensor.numpy(), torch.cat(wrapper(input_tensor), -1).numpy()]
        if model.config.model_type == "rf_detr":
            _freeze_position_embeddings(model, *input_shapes[0])
        torch.onnx.export(
            wrapper,
            tuple(arguments.values()),
            output_directory / "model.onnx",
            input_names=list(arguments),
            output_names=output_names,
            dynamic_axes={"pixel_values": {2: "height", 3: "width"}} if len(input_shapes) > 1 else None,
            opset_version=17,
            dynamo=False,
        )
    np.savez(output_directory / "samples.npz", *samples)
    (output_directory / "model.json").write_text(json.dumps(metadata))


if __name__ == "__main__":
    try:
        export_model(Path(sys.argv[1]), Path(sys.argv[2]))
    except Exception as error:  # noqa: BLE001 (the caller shows the last line)
        sys.exit(f"\n{type(error).__name__}: {' '.join(str(error).split())[:300]}")
