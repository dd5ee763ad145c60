"""What is learned about a site: the appearance and locations of its targets, and its background."""

from dataclasses import dataclass, field, replace

import numpy as np

from activesearch.geometry import AngularBox, Array, Image, Pose, compute_separation
from activesearch.perceive.cells import resize
from activesearch.perceive.extractor import FeatureMaps
from activesearch.perceive.novelty import BackgroundFrame, compute_novelty
from activesearch.planning.location_prior import DETECTION_DTYPE

EVIDENCE_DECAY, DETECTION_DECAY = 0.95, 0.98
"""The factors by which weights are multiplied per wide scan of all sectors."""
MAX_DETECTIONS = 512
MAX_BACKGROUND_FRAMES = 96
MAX_BACKGROUND_FRAMES_PER_VIEW = 24
_PRIOR_EXPONENT = 0.8
"""Tempers the prior when it is multiplied by novelty, because the two are correlated."""


@dataclass
class SiteMemory:
    """Every field has a size limit. The oldest detections and background frames are dropped first."""

    evidence: dict[str, Array] = field(default_factory=dict)
    """The latest evidence rows of each belief, by its key."""
    detections: Array = field(default_factory=lambda: np.zeros(0, DETECTION_DTYPE))
    background_frames: list[tuple[Pose, BackgroundFrame]] = field(default_factory=list)
    """Earlier wide frames, each with its view, oldest first."""

    def store_evidence(self, key: str, evidence: Array) -> None:
        """Store `evidence` except its exemplar rows, whose pan is NaN. Those are rebuilt from the config."""
        self.evidence[key] = evidence[np.isfinite(evidence["pan"])]

    def add_detection(self, angular_box: AngularBox, wide_size_px: float) -> None:
        """Record a detection at `angular_box` that is `wide_size_px` long in a wide frame."""
        log_size = np.log(max(wide_size_px, 1e-3))
        detection = np.array([(angular_box.pan, angular_box.tilt, log_size, 1)], DETECTION_DTYPE)
        self.detections = np.concatenate([self.detections, detection])[-MAX_DETECTIONS:]

    def remove_detections_near(self, angular_box: AngularBox) -> None:
        """Remove the detections within `angular_box.size` of its centre."""
        pans, tilts = self.detections["pan"], self.detections["tilt"]
        distances = compute_separation(pans, tilts, angular_box.pan, angular_box.tilt)
        self.detections = self.detections[distances > angular_box.size]

    def decay_weights(self, scan_fraction: float) -> None:
        """Apply the decay of `scan_fraction` of a wide scan to the detections and the evidence."""
        self.detections["weight"] *= DETECTION_DECAY**scan_fraction
        for rows in self.evidence.values():
            for name in ("found", "expected"):
                rows[name] *= EVIDENCE_DECAY**scan_fraction

    def apply_novelty(self, view: Pose, image: Image, feature_maps: FeatureMaps) -> FeatureMaps:
        """Store the wide `image`, and return `feature_maps` with the prior raised where `image` is novel."""
        current = BackgroundFrame.from_image(image, feature_maps.prior)
        earlier_frames = [
            frame
            for frame_view, frame in self.background_frames
            if frame_view == view and frame.log_prior.shape == current.log_prior.shape
        ]
        self._add_background_frame(view, current)
        if not earlier_frames:
            return feature_maps
        novelty = resize(compute_novelty(current, earlier_frames), feature_maps.prior.shape[1::-1])

        def weight_prior(prior: Array) -> Array:
            return np.asarray(prior**_PRIOR_EXPONENT * novelty[..., None])

        class_priors = {name: weight_prior(prior) for name, prior in feature_maps.class_priors.items()}
        return replace(feature_maps, prior=weight_prior(feature_maps.prior), class_priors=class_priors)

    def _add_background_frame(self, view: Pose, frame: BackgroundFrame) -> None:
        entries = list(self.background_frames)
        view_indices = [index for index, (frame_view, _) in enumerate(entries) if frame_view == view]
        if len(view_indices) >= MAX_BACKGROUND_FRAMES_PER_VIEW:
            del entries[view_indices[0]]
        self.background_frames = [*entries, (view, frame)][-MAX_BACKGROUND_FRAMES:]
