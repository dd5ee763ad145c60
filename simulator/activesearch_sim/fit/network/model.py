"""The prior network. It outputs log rates by class and size, then an embedding."""

from __future__ import annotations

from typing import Any

from torch import nn

from .backbone import LEVEL_CHANNELS, Backbone

CLASS_COUNT, SIZE_COUNT, EMBEDDING_SIZE = 4, 11, 16
"""The classes are person, vehicle, boat and any object. Sizes are half an octave apart."""
GENERAL_CLASS, RATE_CHANNELS = CLASS_COUNT - 1, CLASS_COUNT * SIZE_COUNT
SMALLEST_PX, CELL_PX, FRAME_PX = 2, 8, 640
"""The first size and the output stride, in a frame whose longer side is `FRAME_PX`."""
ENLARGEMENT = 1.5
"""The backbone's input is enlarged by this factor, since most targets are smaller than its strides."""
HIDDEN_CHANNELS = 96
_INITIAL_LOG_RATE = -8.0


def normalize_pixels(pixels: Any) -> Any:
    """RGB in 0 to 1, standardised as ImageNet backbones expect."""
    mean, deviation = pixels.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (pixels - mean) / deviation


def resize_maps(maps: Any, size: Any) -> Any:
    return nn.functional.interpolate(maps, size, mode="bilinear")


def _build_layer(
    inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, stride: int = 1, groups: int = 1
) -> Any:
    padding = dilation * (kernel // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _build_output(channels: int) -> Any:
    output = nn.Conv2d(channels, RATE_CHANNELS + EMBEDDING_SIZE, 1)
    output.bias.data[:RATE_CHANNELS] = _INITIAL_LOG_RATE
    return output


class PriorNetwork(nn.Module):  # type: ignore[misc]
    """A feature pyramid merged at stride `CELL_PX`, with row means and dilated layers for scene context."""

    def __init__(self) -> None:
        super().__init__()
        width = HIDDEN_CHANNELS
        self.backbone = Backbone()
        self.lateral = nn.ModuleList(
            _build_layer(*channels)
            for channels in zip(LEVEL_CHANNELS, (width // 2, width, width), strict=True)
        )
        self.fine = _build_layer(width // 2, width)
        self.context = nn.ModuleList(
            nn.Sequential(_build_layer(width, width, 3, dilation, groups=groups), _build_layer(width, width))
            for dilation, groups in ((1, 1), (2, 1), (4, 4))
        )
        self.downsample = _build_layer(width, width, 3, stride=2, groups=4)
        self.row = nn.Conv2d(width, width, 1)
        self.head = nn.Sequential(
            _build_layer(width, width, 3), _build_layer(width, width, 3, groups=4), _build_layer(width, width)
        )
        self.output = _build_output(width)

    def forward(self, enlarged_pixels: Any) -> tuple[Any, Any]:
        """The outputs, and the hidden features from which they are computed."""
        levels = self.backbone(enlarged_pixels)
        fine, medium, coarse = (layer(level) for layer, level in zip(self.lateral, levels, strict=True))
        merged = self.fine(nn.functional.max_pool2d(fine, round(CELL_PX * ENLARGEMENT / 4)))
        size = merged.shape[2:]
        merged = merged + resize_maps(medium, size) + resize_maps(coarse, size)
        context = self.downsample(merged)
        context = context + self.row(context.mean(3, keepdim=True))
        for block in self.context:
            context = context + block(context)
        hidden = self.head(merged + resize_maps(context, size))
        return self.output(hidden), hidden
