"""The HTML report of a patrol: a replay over time, with the tracks and the purpose of each move."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from activesearch_sim.evaluation.patrol_result import PatrolResult
from activesearch_sim.evaluation.patrol_run import PatrolEvent, PatrolLook
from activesearch_sim.evaluation.trial import MAX_THUMBNAIL_LOOKS
from activesearch_sim.report.canvas import CANVAS_WIDTH, SceneCanvas
from activesearch_sim.report.page import encode_data_url, render_template, to_jpeg_data_url
from activesearch_sim.scenes.rendering import Recording

_MAX_BACKGROUND_COUNT = 160
_MIN_BACKGROUND_INTERVAL_S = 0.25
_BACKGROUND_PX, _BACKGROUND_QUALITY = 640, 50


def _encode_backgrounds(result: PatrolResult, canvas: SceneCanvas) -> list[dict[str, Any]]:
    """Return wide frames at regular times of a recording, or the one wide frame of a still."""
    if not isinstance(result.scene, Recording):
        return [{"time": 0, "url": encode_data_url(canvas.render_background(), CANVAS_WIDTH, 85)}]
    interval_s = max(result.run.duration_s / _MAX_BACKGROUND_COUNT, _MIN_BACKGROUND_INTERVAL_S)
    return [
        {
            "time": time_s,
            "url": encode_data_url(canvas.render_background(time_s), _BACKGROUND_PX, _BACKGROUND_QUALITY),
        }
        for time_s in np.arange(0, result.run.duration_s, interval_s).tolist()
    ]


def _serialize_look(canvas: SceneCanvas, look: PatrolLook) -> dict[str, Any]:
    pan, tilt, zoom = look.pose
    return {
        "time": round(look.time_s, 2),
        "pose": f"{pan:.1f}°, {tilt:.1f}°",
        "zoom": f"{zoom:.1f}×",
        "purpose": look.purpose,
        "outline": canvas.compute_view_outline(look.pose),
        "hits": None if look.hit_boxes is None else np.round(look.hit_boxes, 1).tolist(),
        "thumbnail": look.thumbnail_jpeg and to_jpeg_data_url(look.thumbnail_jpeg),
    }


def _serialize_tracks(
    canvas: SceneCanvas, events: Sequence[PatrolEvent], focal_px: float
) -> list[dict[str, Any]]:
    """Return each object's centre, velocity and size in canvas units per event, and its `gone` time."""
    units_per_degree = math.radians(1) * focal_px * canvas.scale
    tracks: dict[str, dict[str, Any]] = {}
    for event in events:
        name = f"{event.label} {event.object_id}"
        track = tracks.setdefault(
            event.object_id, {"id": event.object_id, "name": name, "states": [], "goneTime": None}
        )
        if event.kind == "gone":
            track["goneTime"] = round(event.time_s, 2)
            continue
        pan, tilt, width, height = event.angular_box
        centre, centre_after_1_s = canvas.to_points(
            *np.transpose([(pan, tilt), np.add((pan, tilt), event.velocity)])
        )
        track["states"].append(
            {
                "time": round(event.time_s, 2),
                "centre": centre,
                "velocity": np.subtract(centre_after_1_s, centre).round(1).tolist(),
                "size": [round(width * units_per_degree, 1), round(height * units_per_degree, 1)],
            }
        )
    return list(tracks.values())


def render_report(result: PatrolResult) -> str:
    """Return the report as one self-contained HTML document."""
    run, lens = result.run, result.rig.lens
    canvas = SceneCanvas(result.scene, lens)
    return render_template(
        "patrol.html",
        title=result.name,
        result=result,
        canvas_size=canvas.size,
        frame_size=(lens.width, lens.height),
        max_thumbnail_looks=MAX_THUMBNAIL_LOOKS,
        replay={
            "duration": run.duration_s,
            "purposes": sorted({look.purpose for look in run.looks}),
            "backgrounds": _encode_backgrounds(result, canvas),
            "looks": [_serialize_look(canvas, look) for look in run.looks],
            "tracks": _serialize_tracks(canvas, run.events, result.scene.focal),
        },
    )
