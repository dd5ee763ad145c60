"""Builds `ModelMetadata` for an ONNX detector that was exported by another project."""

import ast
from pathlib import Path

from pydantic import TypeAdapter

from activesearch.errors import InputError
from activesearch.models import heads, huggingface
from activesearch.models.runtime import Network
from activesearch.models.store import IMAGENET_MEAN, IMAGENET_STD, ModelMetadata

_CLASS_NAMES_ADAPTER: TypeAdapter[huggingface.LabelsByIndex | list[str | int]] = TypeAdapter(
    huggingface.LabelsByIndex | list[str | int]
)


def infer_metadata(file: Path, network: Network) -> ModelMetadata:
    """Infer the exporter from the output names, and from it the preprocessing and the labels."""
    if network.output_indices.keys() >= set(heads.HUGGING_FACE_OUTPUTS):
        return _read_hugging_face_metadata(file)
    if network.output_indices.keys() >= set(heads.RF_DETR_OUTPUTS):
        return ModelMetadata(kind="detector", mean=IMAGENET_MEAN, std=IMAGENET_STD, activation="sigmoid")
    return ModelMetadata(
        kind="detector", labels=_parse_ultralytics_names(file, network.metadata.get("names", "[]"))
    )


def _read_hugging_face_metadata(file: Path) -> ModelMetadata:
    """Read the configuration beside `file` or, as in hub repositories, above its onnx/ directory."""
    directory = file.absolute().parent
    if directory.name == "onnx" and not (directory / huggingface.CONFIG).is_file():
        directory = directory.parent
    if not (directory / huggingface.CONFIG).is_file():
        raise InputError(
            f"{file} is a Hugging Face export, whose preprocessing and scores depend on its model_type: "
            f"put the model's {huggingface.CONFIG} and {huggingface.PREPROCESSOR_CONFIG} beside it"
        )
    return huggingface.build_metadata(directory)


def _parse_ultralytics_names(file: Path, literal: str) -> tuple[str, ...]:
    try:
        names = _CLASS_NAMES_ADAPTER.validate_python(ast.literal_eval(literal))
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        raise InputError(f"the `names` metadata of {file} is not a list or dict of class names") from None
    return huggingface.list_labels(names if isinstance(names, dict) else dict(enumerate(names)))
