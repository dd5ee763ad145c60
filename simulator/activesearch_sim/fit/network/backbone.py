"""MobileNetV3-Large up to stride 16, with the parameter names of timm's checkpoint."""

from __future__ import annotations

from typing import Any

from torch import nn

LEVEL_CHANNELS = 24, 40, 112
"""The channels of the outputs at strides 4, 8 and 16."""
_STAGES = (
    # Per block: kernel size, expanded channels, squeeze-and-excitation channels, output channels, stride.
    ((3, 16, 0, 16, 1),),
    ((3, 64, 0, 24, 2), (3, 72, 0, 24, 1)),
    ((5, 72, 24, 40, 2), (5, 120, 32, 40, 1), (5, 120, 32, 40, 1)),
    ((3, 240, 0, 80, 2), (3, 200, 0, 80, 1), (3, 184, 0, 80, 1), (3, 184, 0, 80, 1)),
    ((3, 480, 120, 112, 1), (3, 672, 168, 112, 1)),
)
_OUTPUT_STAGES, _FIRST_HARDSWISH_STAGE = (1, 2, 4), 3


class _SqueezeExcitation(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, reduced_channels: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, reduced_channels, 1)
        self.conv_expand = nn.Conv2d(reduced_channels, channels, 1)

    def forward(self, maps: Any) -> Any:
        pooled = nn.functional.adaptive_avg_pool2d(maps, 1)
        return maps * nn.functional.hardsigmoid(self.conv_expand(self.conv_reduce(pooled).relu()))


class _InvertedResidual(nn.Sequential):  # type: ignore[misc]
    def __init__(self, inputs: int, shape: tuple[int, int, int, int, int], activation: Any) -> None:
        super().__init__()
        kernel, expanded, reduced, outputs, stride = shape
        self._has_shortcut = stride == 1 and inputs == outputs
        depthwise = nn.Conv2d(expanded, expanded, kernel, stride, kernel // 2, groups=expanded, bias=False)
        projection = nn.Conv2d(expanded, outputs, 1, bias=False)
        convolutions = {"conv_dw": depthwise, "conv_pw": projection}
        if expanded != inputs:
            expansion = nn.Conv2d(inputs, expanded, 1, bias=False)
            convolutions = {"conv_pw": expansion, "conv_dw": depthwise, "conv_pwl": projection}
        for number, (name, convolution) in enumerate(convolutions.items(), 1):
            self.add_module(name, convolution)
            self.add_module(f"bn{number}", nn.BatchNorm2d(convolution.out_channels))
            if convolution is not projection:
                self.add_module(f"act{number}", activation())
            if convolution is depthwise and reduced:
                self.add_module("se", _SqueezeExcitation(expanded, reduced))

    def forward(self, maps: Any) -> Any:
        result = super().forward(maps)
        return result + maps if self._has_shortcut else result


class Backbone(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        channels = 16
        self.conv_stem, self.bn1 = nn.Conv2d(3, channels, 3, 2, 1, bias=False), nn.BatchNorm2d(channels)
        self.blocks = nn.ModuleList()
        for index, shapes in enumerate(_STAGES):
            stage = nn.Sequential()
            for shape in shapes:
                activation = nn.ReLU if index < _FIRST_HARDSWISH_STAGE else nn.Hardswish
                stage.append(_InvertedResidual(channels, shape, activation))
                channels = shape[3]
            self.blocks.append(stage)

    def forward(self, pixels: Any) -> list[Any]:
        maps, levels = nn.functional.hardswish(self.bn1(self.conv_stem(pixels))), []
        for index, stage in enumerate(self.blocks):
            maps = stage(maps)
            if index in _OUTPUT_STAGES:
                levels.append(maps)
        return levels
