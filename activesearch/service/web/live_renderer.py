"""Renders the image parts of the live feed, with the privacy zones masked."""

import base64
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from activesearch import images
from activesearch.geometry import Image, Pose, Rig
from activesearch.pipeline.outputs import LookResult
from activesearch.planning.policy import PriorityMap
from activesearch.recognize.protocol import Hit
from activesearch.service.web.backend import WebBackend
from activesearch.service.web.panorama import MapProjection, PanoramaStitcher, render_heat_map
from activesearch.zones.zone import Zone, filter_by_kind, is_inside_any

_MAX_LOOK_SIZE_PX = 800
_JPEG_QUALITY = 80
_MAX_HITS = 50
_MAX_ROUTE_LENGTH = 8


class LiveRenderer:
    """Create a new one when `zones` change. One thread at a time may use it."""

    def __init__(self, backend: WebBackend, rig: Rig, zones: Sequence[Zone]) -> None:
        self._backend = backend
        self._rig = rig
        self._zones = zones
        self._privacy_zones = filter_by_kind(zones, "privacy")
        self._stitcher: PanoramaStitcher | None = None
        # The inputs of the previous call, to detect changes.
        self._projection: MapProjection | None = None
        self._wide_looks: Sequence[LookResult] | None = None
        self._latest_look: LookResult | None = None
        self._priority_map: PriorityMap | None = None

    def render_changed_parts(
        self, wide_looks: Sequence[LookResult], latest_look: LookResult | None
    ) -> dict[str, bytes]:
        """Return the JSON of those of `panorama`, `heat_map` and `look` that changed since the last call."""
        if self._stitcher is None:  # Created here to keep the computation off the event loop.
            sector_views = self._backend.compute_sector_views(self._rig, self._zones)
            self._stitcher = PanoramaStitcher(self._rig.lens, sector_views, self._backend.mask_frame)
        parts: dict[str, Any] = {}
        projection, priority_map = self._projection, self._backend.get_priority_map()
        if projection is None or wide_looks is not self._wide_looks:
            projection, panorama = self._stitcher.stitch_frames([look.frame for look in wide_looks])
            parts["panorama"] = projection.to_dict() | {
                "image": None if panorama is None else _encode_jpeg_base64(panorama)
            }
        if projection != self._projection or priority_map is not self._priority_map:
            parts["heat_map"] = priority_map and {
                "image": _encode_base64(render_heat_map(projection, priority_map))
            }
        if latest_look and latest_look is not self._latest_look:
            parts["look"] = self._render_look(latest_look)
        self._wide_looks, self._latest_look = wide_looks, latest_look
        self._projection, self._priority_map = projection, priority_map
        return {name: to_json(part) for name, part in parts.items()}

    def _render_look(self, look: LookResult) -> dict[str, Any]:
        frame = self._backend.mask_frame(look.frame)
        visible_hits = [
            {"label": hit.label, "score": hit.score, "box": hit.box}
            for hit in (look.hits or [])[:_MAX_HITS]
            if not self._is_private(hit, frame.pose)
        ]
        return {
            "image": _encode_jpeg_base64(images.shrink(frame.image, _MAX_LOOK_SIZE_PX)),
            "number": look.look_id,
            "pose": frame.pose,
            "wide": look.is_wide,
            "purpose": look.purpose,
            "hits": None if look.hits is None else visible_hits,
            "route": look.route[:_MAX_ROUTE_LENGTH],
        }

    def _is_private(self, hit: Hit, pose: Pose) -> bool:
        if not self._privacy_zones:
            return False
        angular_box = self._rig.lens.to_angular_box(pose, hit.box)
        return bool(is_inside_any(self._privacy_zones, angular_box.pan, angular_box.tilt))


def _encode_jpeg_base64(image: Image) -> str:
    return _encode_base64(images.encode(image, _JPEG_QUALITY))


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
