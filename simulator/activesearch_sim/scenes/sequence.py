"""Loads a MOTChallenge directory as a recording with ground-truth tracks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from activesearch import images
from activesearch.errors import InputError
from activesearch_sim.labels.mot import SequenceInfo, TrackRows, read_sequence_info, read_track_rows
from activesearch_sim.scenes.ground_truth import TargetBoxes
from activesearch_sim.scenes.rendering import VIDEO_SUFFIXES, ImageSequence, Recording, Video

MIN_VISIBILITY = 0.3
"""The oracle does not report a box whose unoccluded fraction is smaller."""
MIN_VISIBLE_S = 4.0
"""A target is scored if it is visible and detectable for this long in total."""
_LABEL_PATHS = "gt.txt", "gt/gt.txt"


class RecordedTracks:
    """The `TargetTracks` of a recording, from MOTChallenge rows. Rows after its last frame are ignored."""

    label = "person"

    def __init__(self, scene: Recording, rows: TrackRows) -> None:
        self.scene, self._rows = scene, rows
        self._is_visible = rows.is_scored & (rows.visibility >= MIN_VISIBILITY)

    def get_boxes(self, time: float) -> TargetBoxes:
        frame_index = self.scene.get_frame_index(min(time, (self.scene.frame_count - 1) / self.scene.fps))
        selection = slice(*np.searchsorted(self._rows.frame_indices, [frame_index, frame_index + 1]))
        return TargetBoxes(
            self._rows.ids[selection], self._rows.boxes[selection], self._is_visible[selection]
        )

    def compute_intervals(self, min_size_px: float, duration_s: float) -> dict[int, tuple[float, float]]:
        rows, fps = self._rows, self.scene.fps
        is_detectable = self._is_visible & (rows.boxes[:, 2:].max(axis=1) >= min_size_px)
        is_detectable &= rows.frame_indices / fps < duration_s
        ids, all_frame_indices = rows.ids[is_detectable], rows.frame_indices[is_detectable]
        intervals = {}
        for target_id in np.unique(ids).tolist():
            frame_indices = all_frame_indices[ids == target_id].tolist()
            if len(frame_indices) / fps >= MIN_VISIBLE_S:
                intervals[target_id] = frame_indices[0] / fps, min((frame_indices[-1] + 1) / fps, duration_s)
        return intervals


class MotSequence(NamedTuple):
    """The contents of a MOTChallenge directory."""

    scene: Recording
    labels_path: Path | None
    """None for a sequence without ground truth, such as one of a test set."""
    min_px: float | None


def load_tracks(path: Path, scene: Recording) -> RecordedTracks:
    """Return the tracks in the `gt.txt` file `path`, whose boxes are in the pixels of `scene`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; the labels of a recording are a MOTChallenge gt.txt")
    return RecordedTracks(scene, read_track_rows(path))


def load_sequence(directory: Path, hfov: float = 60.0) -> MotSequence:
    """Load a directory with `seqinfo.ini`, and either one video file or a directory of frames."""
    info_path = directory / "seqinfo.ini"
    if not info_path.is_file():
        raise InputError(f"{directory}: has no seqinfo.ini, so it is not a MOTChallenge sequence")
    info = read_sequence_info(info_path)
    scene = _open_recording(directory, info, hfov)
    if scene.size != (info.width, info.height):
        raise InputError(
            f"{info_path}: imWidth×imHeight is {info.width}×{info.height}, "
            f"but the frames are {scene.lens.width}×{scene.lens.height}"
        )
    if scene.frame_count < info.frame_count:
        raise InputError(
            f"{info_path}: seqLength is {info.frame_count}, but there are {scene.frame_count} frames"
        )
    # The labels refer to frame numbers, so `seqinfo.ini` overrides the video container.
    scene.fps, scene.frame_count = info.fps, info.frame_count
    labels_path = next((directory / name for name in _LABEL_PATHS if (directory / name).is_file()), None)
    return MotSequence(scene, labels_path, info.min_px)


def _open_recording(directory: Path, info: SequenceInfo, hfov: float) -> Recording:
    frame_directory = directory / info.image_directory
    if frame_directory.is_dir() and (frame_paths := images.select_images(images.list_files(frame_directory))):
        # Shorter names sort first, so that numbers without leading zeros are in order too.
        return ImageSequence(
            sorted(frame_paths, key=lambda path: (len(path.stem), path.stem)), info.fps, hfov
        )
    video_paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in VIDEO_SUFFIXES and not path.name.startswith(".")
    ]
    if len(video_paths) != 1:
        raise InputError(
            f"{directory}: has {len(video_paths)} video files and no frames in {info.image_directory}/; "
            "expected either 1 video file or the frames"
        )
    return Video(video_paths[0], hfov)
