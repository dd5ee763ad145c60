"""Random changes of colour, exposure, haze, sharpness and noise, applied to a batch on its device."""

from __future__ import annotations

from typing import Any

import torch


def distort_pixels(pixels: Any) -> Any:
    """`pixels` is RGB in 0 to 1, shaped (batch, 3, height, width). Some images become greyscale."""

    def draw_uniform(low: float, high: float, channels: int = 1) -> Any:
        return torch.rand(len(pixels), channels, 1, 1, device=pixels.device) * (high - low) + low

    def draw_flag(probability: float) -> Any:
        return draw_uniform(0, 1) < probability

    grey = pixels.mean(1, keepdim=True)
    pixels = grey + (pixels - grey) * draw_uniform(-0.7, 0.5).exp() * draw_flag(0.88)
    pixels = pixels.lerp(pixels.roll(1, 1), draw_uniform(-0.25, 0.25))
    gain = (draw_uniform(-0.12, 0.12, 3) * draw_flag(0.7) + draw_uniform(-0.45, 0.3)).exp()
    pixels = (pixels * gain).clamp(1e-3, 1) ** draw_uniform(-0.45, 0.45).exp()
    pixels = pixels.lerp(draw_uniform(0.3, 0.9), draw_uniform(0, 0.55) * draw_flag(0.35))
    blurred = torch.nn.functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
    pixels = pixels.lerp(blurred, draw_uniform(-0.9, 0.8) * draw_flag(0.6))
    return (pixels + torch.randn_like(pixels) * draw_uniform(0, 0.02) * draw_flag(0.4)).clamp(0, 1)
