"""Detects that the camera's mount has shifted, by comparing wide frames with reference landmarks.

One match at the wrong position proves nothing: waves, clouds and repeating textures give such matches. A
shift counts once it is the same in several frames captured seconds apart, and no other view contradicts it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from activesearch.camera.landmarks import Landmarks, Shift, measure_shift
from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Lens, Pose, to_angles

RECHECK_INTERVAL_S = 3.0
"""The minimum interval between two frames that are compared to distinguish static scenery from waves."""
_REQUIRED_REPEAT_COUNT = 3
_MAX_INCONCLUSIVE_RECHECKS = 2
_MAX_SHIFT_CHANGES = 10
"""A shift that changes this often is due to moving scenery. A person who turns the mount stops sooner."""
_MAX_REFERENCES_PER_VIEW = 3
"""Daytime landmarks do not match at night, so a view has several sets. Its first is never replaced."""
_MIN_REFERENCE_LANDMARKS = 40
_MAX_UNUSED_VIEWS = 8
_MIN_STATIC_DURATION_S = 900.0
"""Scenery that has kept its position for this long is static: any later drift is the mount's."""
_MAX_DRIFT_STEP_FRACTION = 0.6
"""A shift is gradual if at most this fraction of it occurred since the view's previous frame."""
_STEADY_FRACTION, _MAX_STEADY_S = 0.25, 20.0
"""A shift must hold for this fraction of the time since the view's previous frame, up to the limit."""
_OVERLAY_FRACTION = 0.1
"""The fraction of the height, at the top and at the bottom, where cameras draw text that never shifts."""

type References = dict[str, list[Landmarks]]
"""Sets of reference landmarks, by view key."""


@dataclass
class _SuspectedShift:
    view: Pose
    shift: Shift
    unchecked_views: list[Pose]
    """The other views, which are checked once the shift has been repeated."""
    start_time: float
    unobserved_s: float
    """The time over which `shift` could have built up gradually; 0 if the scenery is known to be static."""
    is_steady: bool = False
    """Whether the shift has held for long enough that a gradual drift would have changed it."""
    repeat_count: int = 1
    inconclusive_count: int = 0
    change_count: int = 0

    @property
    def is_repeated(self) -> bool:
        return self.repeat_count >= _REQUIRED_REPEAT_COUNT and self.is_steady

    def is_drifting(self, latest: Shift, elapsed_s: float) -> bool:
        """Return whether the shift has grown in `elapsed_s` at half the rate at which it arose, or more."""
        if not 0 < self.unobserved_s <= _MAX_STEADY_S / _STEADY_FRACTION:
            return False
        return latest.degrees - self.shift.degrees > self.shift.degrees * elapsed_s / self.unobserved_s / 2


@dataclass
class _ViewHistory:
    """The latest accepted frame of a view, and since when its frames have all matched a reference."""

    landmarks: Landmarks | None = None
    time: float = -math.inf
    first_match_time: float = math.inf

    @property
    def is_static(self) -> bool:
        return self.time - self.first_match_time >= _MIN_STATIC_DURATION_S

    def is_aligned_with(self, landmarks: Landmarks, tolerance_deg: float) -> bool:
        """Return whether `landmarks` match those of the latest frame within `tolerance_deg`."""
        shift = self.landmarks and measure_shift(self.landmarks, landmarks, tolerance_deg)
        return bool(shift and shift.degrees <= tolerance_deg)


def get_view_key(view: Pose) -> str:
    return f"{view.pan:.0f},{view.tilt:.0f}"


class MountShiftDetector:
    """Not thread-safe. `references` is replaced, never mutated, so its identity shows when to save it."""

    def __init__(self, lens: Lens, references: References) -> None:
        self._lens = lens
        self.references = references
        self.calibration_landmarks: Landmarks | None = None
        """An extra reference for all views, which is never saved."""
        self._views: Sequence[Pose] = ()
        self._histories: dict[str, _ViewHistory] = {}
        self._suspected: _SuspectedShift | None = None

    @property
    def view_to_check(self) -> Pose | None:
        """The wide view that decides a suspected shift, or None if none is suspected."""
        if (suspected := self._suspected) is None:
            return None
        return suspected.unchecked_views[0] if suspected.is_repeated else suspected.view

    def reset(self) -> None:
        """Accept the mount's current position, and discard all references."""
        self.references, self._histories = {}, {}
        self._suspected = self.calibration_landmarks = None

    def set_views(self, views: Sequence[Pose]) -> None:
        """Set the wide views in use. Some former views' references stay until each new view has its own."""
        self._views = views
        view_keys = {get_view_key(view) for view in views}
        self._histories = {key: history for key, history in self._histories.items() if key in view_keys}
        unused_keys = [key for key in self.references if key not in view_keys]
        has_all_references = view_keys <= self.references.keys()
        if dropped_keys := unused_keys if has_all_references else unused_keys[:-_MAX_UNUSED_VIEWS]:
            self.references = {key: sets for key, sets in self.references.items() if key not in dropped_keys}

    def filter_references(self, filter_landmarks: Callable[[Landmarks], Landmarks]) -> None:
        """Apply `filter_landmarks` to every reference, and drop those that become empty."""
        filtered: References = {}
        for key, landmark_sets in self.references.items():
            nonempty = [
                landmarks for landmarks in map(filter_landmarks, landmark_sets) if len(landmarks.rays)
            ]
            if nonempty:
                filtered[key] = nonempty
        self.references = filtered

    def check_frame(self, view: Pose, frame: Frame, mask: Array | None, tolerance_deg: float) -> float | None:
        """Process the masked wide frame of `view`. Return the shift in degrees once verified, else None."""
        landmarks = self._extract_landmarks(frame)
        references = self._iterate_references(view, frame.pose)
        shifts = (measure_shift(reference, landmarks, tolerance_deg) for reference in references)
        shift = next(filter(None, shifts), None)
        if self._suspected:
            return self._update_suspected_shift(self._suspected, view, shift, frame.time, tolerance_deg)
        if shift is None or shift.degrees <= tolerance_deg:
            if mask is not None:
                # The mask's edges do not move with the mount, so they must not become a reference.
                landmarks = landmarks.exclude_mask(mask, self._lens, frame.pose)
            self._accept_frame(view, landmarks, frame.time, tolerance_deg, is_matched=shift is not None)
        elif self._is_drifting(view, landmarks, min(tolerance_deg, _MAX_DRIFT_STEP_FRACTION * shift.degrees)):
            self._drop_references(view)
        else:
            other_views = [
                other for other in self._views if other != view and get_view_key(other) in self.references
            ]
            history = self._get_history(view)
            may_drift = history.landmarks is not None and not history.is_static
            unobserved_s = frame.time - history.time if may_drift else 0.0
            self._suspected = _SuspectedShift(view, shift, other_views, frame.time, unobserved_s)
        return None

    def _extract_landmarks(self, frame: Frame) -> Landmarks:
        """Return the landmarks of `frame`, without those in the bands that may hold a text overlay."""
        landmarks = Landmarks.from_image(frame.image, self._lens, frame.pose)
        _, y = self._lens.to_pixels(frame.pose, *to_angles(landmarks.rays))
        return landmarks.select(abs(y / self._lens.height - 0.5) < 0.5 - _OVERLAY_FRACTION)

    def _iterate_references(self, view: Pose, pose: Pose) -> Iterator[Landmarks]:
        """Yield the references of `view`, then those of other views, then the calibration's."""
        view_key = get_view_key(view)
        own_sets = self.references.get(view_key, [])
        other_sets = [
            landmarks for key, sets in self.references.items() if key != view_key for landmarks in sets
        ]
        if self.calibration_landmarks:
            other_sets.append(self.calibration_landmarks)
        yield from own_sets
        for landmarks in other_sets:
            if own_sets:
                yield landmarks
            else:  # A view's first frame may resemble a distant view, so compare only what it should contain.
                yield landmarks.select(self._lens.contains_direction(pose, *to_angles(landmarks.rays)))

    def _update_suspected_shift(
        self, suspected: _SuspectedShift, view: Pose, shift: Shift | None, time: float, tolerance_deg: float
    ) -> float | None:
        """Apply the `shift` measured in a check of `view`. Return the shift in degrees once verified."""
        if view != self.view_to_check:
            return None
        if suspected.is_repeated:
            suspected.unchecked_views.pop(0)
            if shift and not shift.is_ambiguous:
                if shift.degrees <= min(tolerance_deg, suspected.shift.degrees / 2):
                    # This view has not shifted, so the scenery of the suspected view moved.
                    self._drop_references(suspected.view)
                    self._suspected = None
                    return None
                suspected.unchecked_views.clear()
        elif shift and shift.degrees <= tolerance_deg:
            self._suspected = None
        elif shift and shift.compute_difference(suspected.shift) <= tolerance_deg:
            suspected.repeat_count += 1
            held_s = time - suspected.start_time
            suspected.is_steady = held_s >= min(_STEADY_FRACTION * suspected.unobserved_s, _MAX_STEADY_S)
            if suspected.is_steady and suspected.is_drifting(shift, held_s):
                self._drop_references(view)
                self._suspected = None
                return None
        elif shift:
            suspected.shift, suspected.repeat_count, suspected.start_time = shift, 1, time
            suspected.change_count += 1
            if suspected.change_count >= _MAX_SHIFT_CHANGES:
                self._suspected = None
                if self._get_history(view).is_static:
                    return shift.degrees
                self._drop_references(view)
        else:
            suspected.inconclusive_count += 1
            if suspected.inconclusive_count >= _MAX_INCONCLUSIVE_RECHECKS:
                self._suspected = None
        if not suspected.is_repeated or suspected.unchecked_views:
            return None
        self._suspected = None
        return suspected.shift.degrees

    def _get_history(self, view: Pose) -> _ViewHistory:
        return self._histories.setdefault(get_view_key(view), _ViewHistory())

    def _is_drifting(self, view: Pose, landmarks: Landmarks, max_step_deg: float) -> bool:
        """Return whether scenery that is not known to be static moved gradually, as clouds do."""
        history = self._get_history(view)
        return not history.is_static and history.is_aligned_with(landmarks, max_step_deg)

    def _drop_references(self, view: Pose) -> None:
        view_key = get_view_key(view)
        self._histories.pop(view_key, None)
        self.references = {key: sets for key, sets in self.references.items() if key != view_key}

    def _accept_frame(
        self, view: Pose, landmarks: Landmarks, time: float, tolerance_deg: float, is_matched: bool
    ) -> None:
        """Record an unshifted frame. It becomes a reference if it is the first, or a stable new scene."""
        view_key = get_view_key(view)
        history, landmark_sets = self._get_history(view), self.references.get(view_key, [])
        is_interval_over = time - history.time >= RECHECK_INTERVAL_S
        may_be_new_appearance = not is_matched and is_interval_over
        if len(landmarks.rays) >= _MIN_REFERENCE_LANDMARKS and (
            not landmark_sets or (may_be_new_appearance and history.is_aligned_with(landmarks, tolerance_deg))
        ):
            recent_sets = landmark_sets[1:][-(_MAX_REFERENCES_PER_VIEW - 2) :]
            self.references = self.references | {view_key: [*landmark_sets[:1], *recent_sets, landmarks]}
            self.set_views(self._views)
        history.first_match_time = min(history.first_match_time, time) if is_matched else time
        if is_interval_over:
            history.landmarks, history.time = landmarks, time
