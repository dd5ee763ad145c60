"""Locates prepared models. Each is a directory with model.onnx and its metadata, model.json."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError, model_validator

from activesearch.errors import InputError, get_first_issue

DETR = "facebook/detr-resnet-50"
DINOV2 = "facebook/dinov2-small"
NETWORK_FILE, METADATA_FILE = "model.onnx", "model.json"
VERSION = 1
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

PixelCount = Annotated[int, Field(gt=0, le=8192)]


class ResizeRule(BaseModel):
    """The `size` of a transformers image processor: an exact size, or limits that keep the aspect ratio."""

    width: PixelCount | None = None
    height: PixelCount | None = None
    max_width: PixelCount | None = None
    max_height: PixelCount | None = None
    shortest_edge: PixelCount | None = None
    longest_edge: PixelCount | None = None

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        is_paired = bool(self.width) == bool(self.height) and bool(self.max_width) == bool(self.max_height)
        if not is_paired or not (self.width or self.max_width or self.shortest_edge or self.longest_edge):
            raise ValueError("expected width and height, max_width and max_height, or an edge length")
        return self

    def compute_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the size to which an image of `width` × `height` is scaled."""
        if self.width and self.height:
            return self.width, self.height
        if self.max_width and self.max_height:
            scale = min(self.max_width / width, self.max_height / height)
            return int(width * scale), int(height * scale)
        limits = (self.shortest_edge, min(width, height)), (self.longest_edge, max(width, height))
        scale = min(limit / edge for limit, edge in limits if limit)
        return round(width * scale), round(height * scale)


class ModelMetadata(BaseModel):
    """The contents of model.json. The network's input is (RGB in 0 to 1 − `mean`) / `std`."""

    model_config = ConfigDict(allow_inf_nan=False, validate_assignment=True)

    version: int = VERSION
    kind: Literal["features", "detector"]
    source: str = ""
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.0, 1.0, 1.0)
    size: tuple[PixelCount, PixelCount] | None = None
    """The input width and height, if they are fixed."""
    labels: tuple[str, ...] = ()
    resize: ResizeRule | None = None
    """How a frame is scaled, before it is padded to `size`. Without it, a frame is stretched to `size`."""
    size_multiple: PixelCount | None = None
    """Without `size`, the input's width and height are multiples of this. Default: the head's."""
    activation: Literal["softmax", "sigmoid"] | None = None
    """Converts logits to scores. Default: softmax if there is one more logit than `labels`, else sigmoid."""


class _VersionHeader(BaseModel):
    version: int


def get_models_directory() -> Path:
    """Return $ACTIVESEARCH_MODELS, or the default directory of prepared models."""
    if configured_directory := os.environ.get("ACTIVESEARCH_MODELS"):
        return Path(configured_directory).expanduser()
    return platformdirs.user_data_path("activesearch") / "models"


def get_directory_name(model: str) -> str:
    """Return the prepared directory name of `model`, which is a hub name or a directory of weights."""
    path = Path(model).expanduser()
    return path.resolve().name if path.is_dir() else model.strip("/").replace("/", "--")


def locate_model(model: str) -> Path:
    """Return the directory of `model`, which is a prepared directory or a name in the models directory."""
    path = Path(model).expanduser()
    return path if (path / METADATA_FILE).is_file() else get_models_directory() / get_directory_name(model)


def is_prepared(model: str) -> bool:
    """Return whether both files of `model` exist."""
    return all((locate_model(model) / name).is_file() for name in (METADATA_FILE, NETWORK_FILE))


def find_prepared_model(model: str, kind: str) -> tuple[Path, ModelMetadata]:
    """Return the ONNX file and the metadata of `model`. Raise `InputError` if absent or of another `kind`."""
    if not is_prepared(model):
        raise InputError(
            f"{model} is not prepared in {get_models_directory()}; "
            f"run `activesearch models {shlex.quote(model)}`"
        )
    metadata = read_metadata(locate_model(model))
    if metadata.kind != kind:
        raise InputError(f"{model} is a {metadata.kind} model, and a {kind} model is needed here")
    return locate_model(model) / NETWORK_FILE, metadata


def read_metadata(directory: Path) -> ModelMetadata:
    """Read model.json in `directory`."""
    file = directory / METADATA_FILE
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    try:
        if (version := _VersionHeader.model_validate_json(text).version) > VERSION:
            raise InputError(
                f"{file} has format {version}; the latest supported is {VERSION}, so upgrade activesearch"
            )
        return ModelMetadata.model_validate_json(text)
    except ValidationError as error:
        issue = get_first_issue(error)
        raise InputError(f"{file} is corrupt ({issue}); run `activesearch models --again`") from None
