"""The HTML report of a search: a replay of its looks, its detections, and a comparison with a guard tour."""

from typing import Any

import numpy as np

from activesearch.planning.policy import PriorityMap
from activesearch_sim.evaluation.comparison import SearchComparison, format_duration
from activesearch_sim.evaluation.trial import MAX_THUMBNAIL_LOOKS, THUMBNAIL_PX, Detection, LookRecord, Trial
from activesearch_sim.report.canvas import CANVAS_WIDTH, SceneCanvas
from activesearch_sim.report.charts import Series, render_chart
from activesearch_sim.report.page import encode_data_url, render_template

_CROP_PX = 200


def _serialize_look(
    canvas: SceneCanvas, look: LookRecord, priority_map: PriorityMap | None
) -> dict[str, Any]:
    pan, tilt, zoom = look.pose
    return {
        "time": format_duration(look.time_s),
        "pose": f"{pan:.1f}°, {tilt:.1f}°",
        "zoom": f"{zoom:.1f}×",
        "isWide": look.is_wide,
        "centre": canvas.to_points(np.array([pan]), np.array([tilt]))[0],
        "outline": canvas.compute_view_outline(look.pose),
        "hits": None if look.hits is None else [[round(value, 1) for value in hit.box] for hit in look.hits],
        "thumbnail": None if look.thumbnail is None else encode_data_url(look.thumbnail, THUMBNAIL_PX, 70),
        "heatMap": priority_map and canvas.encode_heat_map(priority_map),
    }


def _serialize_detection(canvas: SceneCanvas, detection: Detection) -> dict[str, Any]:
    event = detection.event
    return {
        "title": event.text or event.label,
        "detail": f"{event.label} {event.score:.2f}",
        "time": format_duration(detection.time_s),
        "look": detection.look_id,
        "box": [round(value * canvas.scale, 1) for value in detection.box],
        "crop": encode_data_url(event.crop, _CROP_PX, 85),
    }


def _build_detection_curves(comparison: SearchComparison) -> list[Series]:
    """Return the number of detections over time, per trial."""
    trials: dict[str, Trial] = {"Search": comparison.search} | (
        {"Guard tour": comparison.tour} if comparison.tour else {}
    )
    last_detection_s = max(time_s for trial in trials.values() for time_s in [0, *trial.detection_times_s])
    end_s = 1.1 * last_detection_s or comparison.search.duration_s
    curves = []
    for name, trial in trials.items():
        count = len(trial.detections)
        times_s = [0, *trial.detection_times_s, min(trial.duration_s, end_s)]
        curves.append(Series(name, times_s, [*range(count + 1), count], "steps"))
    return curves


def render_report(comparison: SearchComparison) -> str:
    """Return the report as one self-contained HTML document."""
    search, lens = comparison.search, comparison.rig.lens
    canvas = SceneCanvas(comparison.scene, lens)
    # A result is reported after the next view is selected, so its effect appears in the following map.
    recorded_maps = [look.priority_map for look in search.looks]
    first_map = recorded_maps[0] or recorded_maps[:2][-1]
    priority_maps = [first_map, *recorded_maps[2:], recorded_maps[-1]]
    detections = list(search.detections.values())
    return render_template(
        "search.html",
        title=comparison.name,
        comparison=comparison,
        canvas_size=canvas.size,
        frame_size=(lens.width, lens.height),
        background=encode_data_url(canvas.render_background(), CANVAS_WIDTH, 92),
        chart=render_chart(_build_detection_curves(comparison), "Camera time (s)", "Targets found"),
        detections=[_serialize_detection(canvas, detection) for detection in detections],
        max_thumbnail_looks=MAX_THUMBNAIL_LOOKS,
        replay={
            "looks": [
                _serialize_look(canvas, look, priority_map)
                for look, priority_map in zip(search.looks, priority_maps, strict=False)
            ],
            "initialLook": detections[len(detections) // 2].look_id if detections else 0,
            "maxPathStep": CANVAS_WIDTH / 2 if canvas.is_panorama else None,
        },
    )
