"""Renders charts as inline SVG, coloured by the page's style sheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from activesearch.geometry import Array
from activesearch_sim.report.page import render_template

_HEIGHT = 300
_MARGIN_LEFT, _MARGIN_RIGHT, _MARGIN_TOP, _MARGIN_BOTTOM = 52, 18, 12, 44
_MAX_TICK_INTERVALS = 6
_BAR_GROUP_FRACTION = 0.8
"""The fraction of a category's width that its bars fill."""


@dataclass(frozen=True)
class Series:
    """A named set of points. `steps` holds each value until the next x; `bars` series are grouped by x."""

    name: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dashed", "steps", "points", "bars"] = "line"


def _compute_ticks(values: Array) -> list[float]:
    """Return ticks that span `values`, 1, 2 or 5 times a power of ten apart. Integers get integer ticks."""
    low, high = values.min(), values.max()
    min_step = ((high - low) or 1) / _MAX_TICK_INTERVALS
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_step)
    if (values % 1 == 0).all():
        step = max(step, 1)
    first_index = math.floor(low / step)
    last_index = max(math.ceil(high / step - 1e-9), first_index + 1)
    return [round(index * step, 12) for index in range(first_index, last_index + 1)]


def _get_finite_points(series: Series) -> Array:
    points = np.column_stack([np.asarray(series.x, float), np.asarray(series.y, float)])
    return np.asarray(points[np.isfinite(points).all(1)])


def render_chart(
    series: Sequence[Series], x_label: str, y_label: str, x_categories: Sequence[str] = (), width: int = 560
) -> Markup:
    """Return a chart whose axes include 0. With `x_categories`, each x is an index into them."""
    points_by_series = list(map(_get_finite_points, series))
    x_ticks, y_ticks = map(_compute_ticks, np.vstack([np.zeros(2), *points_by_series]).T)
    low, high = np.array([x_ticks[0], y_ticks[0]], float), np.array([x_ticks[-1], y_ticks[-1]], float)
    if x_categories:
        x_ticks = list(range(len(x_categories)))
        low[0], high[0] = -0.5, len(x_categories) - 0.5
    x_tick_labels = x_categories or [f"{x:g}" for x in x_ticks]
    plot_origin = _MARGIN_LEFT, _HEIGHT - _MARGIN_BOTTOM
    plot_size = np.array([width - _MARGIN_LEFT - _MARGIN_RIGHT, _MARGIN_TOP + _MARGIN_BOTTOM - _HEIGHT])

    def to_svg_points(points: ArrayLike) -> list[list[float]]:
        return list(((points - low) / (high - low) * plot_size + plot_origin).round(1).tolist())

    bar_indices = [index for index, item in enumerate(series) if item.style == "bars"]
    group_count = len(x_categories) or max((len(points_by_series[index]) for index in bar_indices), default=1)
    bar_width = _BAR_GROUP_FRACTION * plot_size[0] / max(group_count * len(bar_indices), 1)
    svg_series = []
    for index, (item, points) in enumerate(zip(series, points_by_series, strict=True)):
        if item.style == "steps":
            points = np.column_stack([points[:, 0].repeat(2)[1:], points[:, 1].repeat(2)[:-1]])
        x_offset = (
            (bar_indices.index(index) - len(bar_indices) / 2) * bar_width if index in bar_indices else 0
        )
        svg_series.append(
            {"name": item.name, "style": item.style, "points": to_svg_points(points), "x_offset": x_offset}
        )
    return Markup(
        render_template(
            "chart.html",
            all_series=svg_series,
            size=(width, _HEIGHT),
            left=_MARGIN_LEFT,
            right=width - _MARGIN_RIGHT,
            baseline=to_svg_points([[0, 0]])[0][1],
            bar_width=bar_width,
            x_ticks=[
                (to_svg_points([[x, 0]])[0][0], label)
                for x, label in zip(x_ticks, x_tick_labels, strict=True)
            ],
            y_ticks=[(to_svg_points([[0, y]])[0][1], f"{y:g}") for y in y_ticks],
            x_label=x_label,
            y_label=y_label,
        )
    )
