"""Plots of the results, numbered as in the papers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from markupsafe import Markup

from activesearch import images
from activesearch.geometry import Array, Image
from activesearch_sim.paper.face_pipelines import PIPELINE_TITLES, load_face_images
from activesearch_sim.paper.published import PERCENTS
from activesearch_sim.paper.rendering import Figure
from activesearch_sim.report.charts import Series, render_chart
from activesearch_sim.report.page import encode_data_url

_OUTLINE_BGR, _DETECTED_BGR, _MISSED_BGR = (0, 0, 0), (80, 255, 120), (90, 90, 255)
_MAX_IMAGE_SIZE_PX = 800


def build_figures(results: dict[str, Any], data_directory: Path) -> Iterator[Figure]:
    """Yield the figures of the experiments that `results` contains."""
    if "tasks" in results:
        yield _build_figure_4(results["tasks"])
        yield _build_figure_5(results["tasks"], results["model_images"])
        yield _build_figure_6(results["tasks"])
    if "mit_cmu" in results:
        yield _build_figure_7(results["mit_cmu"])
        yield _build_figure_8(results["mit_cmu"], data_directory)
    if "viola_jones" in results:
        yield _build_figure_9(results["viola_jones"])
    if "obvis" in results:
        yield _build_arrays_figure(results["obvis"])


def _build_figure_4(tasks: dict[str, Any]) -> Figure:
    titles = {
        "flnn_best": "FLNN best",
        "flnn_mean": "FLNN mean",
        "flnn_worst": "FLNN worst",
        "greedy_cover": "greedy cover",
        "random_mean": "random mean",
    }
    # The published metrics come first, so that each has the same colour in both panels.
    keys = sorted(titles, key=lambda key: key not in tasks["cups"]["published"])

    def render_panel(rows: list[dict[str, Any]]) -> Markup:
        series = [
            Series(
                titles[key], range(len(rows)), [100 * row[key] / row["candidates"] for row in rows], "bars"
            )
            for key in keys
            if key in rows[0]
        ]
        return render_chart(series, "task", "% of candidates", list(tasks))

    panels = [
        ("measured", render_panel(list(tasks.values()))),
        ("paper", render_panel([task["published"] for task in tasks.values()])),
    ]
    note = "Queries to the first target, from every first candidate."
    return Figure("Figure 4: FLNN and the cover", note, panels)


def _build_figure_5(tasks: dict[str, Any], model_results: dict[str, Any]) -> Figure:
    def render_panel(curves: dict[str, list[float]], random_curve: list[float]) -> Markup:
        target_counts = range(len(random_curve) + 1)
        series = [Series(name, [0, *queries], target_counts, "steps") for name, queries in curves.items()]
        series.append(Series("random", [0, *random_curve], target_counts, "dashed"))
        return render_chart(series, "queries", "targets found")

    panels = []
    for name, task in tasks.items():
        curves = {key: task["queries"]["vsle"][key] for key in ("mean", "best", "worst")}
        panels.append((name, render_panel(curves, task["queries"]["random"])))
    model_curves = {f"{key} model images": model_results[key]["mean"] for key in ("with", "without")}
    panels.append(("cars, with three held out", render_panel(model_curves, model_results["random"])))
    return Figure("Figure 5: VSLE", "Queries to each target, over every first candidate.", panels)


def _build_figure_6(tasks: dict[str, Any]) -> Figure:
    panels = []
    for name, task in tasks.items():
        fit = task["covariance"]
        distances = np.linspace(fit["distances"][0], fit["distances"][-1], 50)
        label_variance = fit["mean"] * (1 - fit["mean"])
        series = [
            Series("estimated", fit["distances"], fit["values"], "points"),
            Series("fitted", distances, fit["amplitude"] * np.exp(-distances / fit["scale"])),
            Series("assumed by the search", distances, label_variance * np.exp(-distances), "dashed"),
        ]
        panels.append((name, render_chart(series, "distance / median distance", "covariance")))
    return Figure("Figure 6: covariance of labels", "Intervals hold equal numbers of target pairs.", panels)


def _build_figure_7(results: dict[str, Any]) -> Figure:
    def render_panel(summaries: dict[str, Any], *extra_series: Series) -> Markup:
        series, percents = [], [0, *PERCENTS]
        for key, title in PIPELINE_TITLES.items():
            summary = summaries[key]
            series.append(Series(title, percents, [0, *summary["found"]]))
            series.append(Series(f"{title}, random", percents, [0, *summary["random"]["found"]], "dashed"))
        return render_chart([*series, *extra_series], "% of candidates", "% of faces")

    published_series = Series("paper", PERCENTS, results["published"]["found"], "points")
    panels = [
        ("all images", render_panel(results, published_series)),
        ("one-face images", render_panel({key: results[key]["one_face"] for key in PIPELINE_TITLES})),
    ]
    return Figure("Figure 7: MIT+CMU with a perfect oracle", "Percentages are of the reached faces.", panels)


def _draw_face(image: Image, box: Array, query_number: int, candidate_count: int) -> None:
    """Draw `box` with the percentage of candidates queried until it was found. `query_number` 0 is a miss."""
    x, y, width, height = box.astype(int)
    caption = f"{100 * query_number / candidate_count:.0f}%" if query_number else "never"
    for colour, thickness in (_OUTLINE_BGR, 3), (_DETECTED_BGR if query_number else _MISSED_BGR, 1):
        cv2.rectangle(image, (x, y), (x + width, y + height), colour, thickness)
        cv2.putText(image, caption, (x, y + height + 15), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, thickness)


def _build_figure_8(results: dict[str, Any], data_directory: Path) -> Figure:
    by_face_count = sorted(load_face_images(data_directory), key=lambda item: -len(item.face_boxes))
    panels = []
    for face_image in by_face_count[1:12:4]:  # three of the most crowded images
        for key, title in PIPELINE_TITLES.items():
            result, image = results[key]["by_picture"][face_image.path.name], images.read(face_image.path)
            for box, query_number in zip(face_image.head_boxes, result["found_at_query"], strict=True):
                _draw_face(image, box, query_number, result["candidates"])
            panels.append((f"{face_image.path.name}, {title}", encode_data_url(image, _MAX_IMAGE_SIZE_PX)))
    note = "Each face shows the percentage of candidates queried until it was found."
    return Figure("Figure 8: when faces are found", note, panels)


def _build_figure_9(results: dict[str, Any]) -> Figure:
    curves = {title: results[key] for key, title in PIPELINE_TITLES.items()}
    curves["Viola–Jones alone"] = results["alone"]
    panels = []
    for key, y_label in ("faces", "faces detected"), ("false", "false detections"):
        series = [Series(title, curve["cpu_seconds"], curve[key]) for title, curve in curves.items()]
        panels.append((y_label, render_chart(series, "CPU seconds", y_label)))
    note = "A pipeline stops every image at the same percentage. The detector alone scans image by image."
    return Figure("Figure 9: Viola–Jones, alone and guided by VSLE", note, panels)


def _build_arrays_figure(results: dict[str, Any]) -> Figure:
    panels = []
    for name in "1", "2":
        experiment = results[name]
        categories = [(condition, kind) for condition, kinds in experiment["looks"].items() for kind in kinds]
        fixations_by_observer = {
            "VSLE": experiment["looks"],
            "people": experiment["published"]["looks"],
            "random": experiment["random"],
        }
        series = [
            Series(observer, range(4), [fixations[condition][kind] for condition, kind in categories], "bars")
            for observer, fixations in fixations_by_observer.items()
        ]
        category_names = [", ".join(category) for category in categories]
        chart = render_chart(series, "target, distractors", "fixations", category_names)
        panels.append((f"experiment {name}", chart))
    return Figure("ObViS, Figures 6 and 7: search arrays", "Mean fixations on distractors per trial.", panels)
