"""Builds `ModelMetadata` from a Hugging Face model's config.json and preprocessor_config.json."""

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from activesearch.errors import InputError, escape_unprintable, get_first_issue
from activesearch.models.store import IMAGENET_MEAN, IMAGENET_STD, ModelMetadata, PixelCount, ResizeRule

CONFIG, PREPROCESSOR_CONFIG = "config.json", "preprocessor_config.json"
UNUSED_LABEL = "N/A"
"""The label of an unused class index, such as a gap in COCO's numbering."""

LabelsByIndex = dict[Annotated[int, Field(ge=0, le=100_000)], str | int]


class _Architecture(NamedTuple):
    activation: Literal["softmax", "sigmoid"]
    size_multiple: int = 1
    has_rt_detr_processor: bool = False


_RT_DETR = _Architecture("sigmoid", size_multiple=32, has_rt_detr_processor=True)
_DETECTORS = {
    "conditional_detr": _Architecture("sigmoid"),
    "d_fine": _RT_DETR,
    "dab-detr": _Architecture("sigmoid"),
    "deformable_detr": _Architecture("sigmoid"),
    "deimv2": _RT_DETR,
    "detr": _Architecture("softmax"),
    "lw_detr": _Architecture("sigmoid", size_multiple=64),
    "rf_detr": _Architecture("sigmoid"),
    "rt_detr": _RT_DETR,
    "rt_detr_v2": _RT_DETR,
    "table-transformer": _Architecture("softmax"),
    "yolos": _Architecture("softmax", size_multiple=16),
}
"""By `model_type`, the detectors whose pre- and post-processing is implemented."""


class _Config(BaseModel):
    model_type: str
    id2label: LabelsByIndex = {}
    use_focal_loss: bool = True


class _WindowedBackbone(BaseModel):
    image_size: PixelCount = 518
    patch_size: PixelCount = 14
    num_windows: PositiveInt = 4


class _RfDetrConfig(BaseModel):
    backbone_config: _WindowedBackbone = _WindowedBackbone()


class _PadSize(BaseModel):
    width: PixelCount
    height: PixelCount


class _Preprocessor(BaseModel):
    """None stands for the default of the image processor's class."""

    model_config = ConfigDict(allow_inf_nan=False)

    image_processor_type: str | None = None
    do_resize: bool | None = None
    size: ResizeRule | PixelCount | tuple[PixelCount, PixelCount] | None = None
    max_size: PixelCount | None = None
    do_rescale: bool | None = None
    rescale_factor: PositiveFloat | None = None
    do_normalize: bool | None = None
    image_mean: tuple[float, float, float] | float | None = None
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | PositiveFloat | None = None
    do_pad: bool | None = None
    pad_size: _PadSize | None = None


def list_labels(labels_by_index: LabelsByIndex) -> tuple[str, ...]:
    """Return one label per class index, from 0 to the largest."""
    class_count = max(labels_by_index, default=-1) + 1
    return tuple(str(labels_by_index.get(index, UNUSED_LABEL)) for index in range(class_count))


def build_metadata(directory: Path) -> ModelMetadata:
    """Return the metadata of the model in `directory`. Omitted settings take transformers' defaults."""
    config = _read_json(directory / CONFIG, _Config)
    preprocessor_file = directory / PREPROCESSOR_CONFIG
    # DEIMv2's normalisation depends on its backbone, so no default is right.
    if preprocessor_file.is_file() or config.model_type == "deimv2":
        preprocessor = _read_json(preprocessor_file, _Preprocessor)
    else:
        preprocessor = _Preprocessor()
    try:
        if config.model_type != "dinov2":
            return _build_detector_metadata(directory, config, preprocessor)
        metadata = ModelMetadata(kind="features")
        _set_normalization(metadata, preprocessor, normalizes_by_default=True)
    except ValidationError as error:
        raise InputError(f"the settings in {directory} are invalid ({get_first_issue(error)})") from None
    return metadata


def _build_detector_metadata(directory: Path, config: _Config, preprocessor: _Preprocessor) -> ModelMetadata:
    architecture = _DETECTORS.get(config.model_type)
    if architecture is None:
        raise InputError(
            f"{directory / CONFIG} has model_type {config.model_type[:80]!r}; "
            f"the supported types are dinov2, {', '.join(_DETECTORS)}"
        )
    if not config.use_focal_loss:
        raise InputError(f"{directory / CONFIG} has use_focal_loss = false, which is not supported")
    is_rt_detr = architecture.has_rt_detr_processor
    if preprocessor.image_processor_type:
        is_rt_detr = preprocessor.image_processor_type.startswith("RTDetr")
    metadata = ModelMetadata(
        kind="detector",
        labels=list_labels(config.id2label),
        activation=architecture.activation,
        size_multiple=architecture.size_multiple,
    )
    _set_normalization(metadata, preprocessor, normalizes_by_default=not is_rt_detr)
    rule = _get_resize_rule(preprocessor, is_rt_detr)
    is_padded = not is_rt_detr if preprocessor.do_pad is None else preprocessor.do_pad
    if is_padded and (pad_size := preprocessor.pad_size):
        metadata.size = pad_size.width, pad_size.height
        metadata.resize = rule or ResizeRule(max_width=pad_size.width, max_height=pad_size.height)
    elif rule and rule.width and rule.height:
        metadata.size = rule.width, rule.height
    elif config.model_type == "rf_detr":  # It is trained on squares of a whole number of windows.
        backbone = _read_json(directory / CONFIG, _RfDetrConfig).backbone_config
        window_px = backbone.patch_size * backbone.num_windows
        side_px = math.ceil(backbone.image_size / window_px) * window_px
        metadata.size = side_px, side_px
    elif rule and rule.max_width:
        metadata.resize = rule
    return metadata


def _get_resize_rule(preprocessor: _Preprocessor, is_rt_detr: bool) -> ResizeRule | None:
    if preprocessor.do_resize is False:
        return None
    match preprocessor.size:
        case ResizeRule() as rule:
            return rule
        case int(shortest_edge):
            return ResizeRule(shortest_edge=shortest_edge, longest_edge=preprocessor.max_size or 1333)
        case (height, width):
            return ResizeRule(width=width, height=height)
    return (
        ResizeRule(width=640, height=640) if is_rt_detr else ResizeRule(shortest_edge=800, longest_edge=1333)
    )


def _set_normalization(
    metadata: ModelMetadata, preprocessor: _Preprocessor, *, normalizes_by_default: bool
) -> None:
    """Set `mean` and `std`. They apply to values in 0 to 1, so any other rescale factor is folded in."""
    mean: tuple[float, ...] | float = 0.0
    std: tuple[float, ...] | float = 1.0
    if normalizes_by_default if preprocessor.do_normalize is None else preprocessor.do_normalize:
        mean = IMAGENET_MEAN if preprocessor.image_mean is None else preprocessor.image_mean
        std = preprocessor.image_std or IMAGENET_STD
    max_value = 255 * (1 if preprocessor.do_rescale is False else preprocessor.rescale_factor or 1 / 255)

    def rescale_channels(values: tuple[float, ...] | float) -> tuple[float, float, float]:
        red, green, blue = values if isinstance(values, tuple) else (values,) * 3
        return red / max_value, green / max_value, blue / max_value

    metadata.mean, metadata.std = rescale_channels(mean), rescale_channels(std)


def _read_json[T: BaseModel](file: Path, schema: type[T]) -> T:
    try:
        return schema.model_validate_json(file.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except ValidationError as error:
        issue = escape_unprintable(str(get_first_issue(error)))[:200]
        raise InputError(f"{file} is invalid ({issue})") from None
