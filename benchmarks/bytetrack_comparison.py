"""Compares `Tracker` with ByteTrack from `trackers`, on the same detections from a camera at rest.

The detections are the scored ground-truth boxes that are at least 30% visible, at 5 frames per second. Each
tracker gives each detection a track id. A detection's true id is known, so IDF1 and identity switches need no
IoU matching. Both are pooled over the sequences, and frames within a cut are not scored.

`Tracker` also gets the frames, for its appearance cue, but no motion detection. ByteTrack runs with each of
`BYTETRACK_PARAMETERS`, and each of its figures is the best of those runs. It needs a separate environment:

    python3 -m venv ENV && ENV/bin/pip install trackers
"""

import argparse
import configparser
import itertools
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from scipy.optimize import linear_sum_assignment

from activesearch.boxes import to_corners
from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Image, Lens, Pose, Rig
from activesearch.recognize.protocol import Hit
from activesearch.tracking.association import Matches
from activesearch.tracking.detections import Detections
from activesearch.tracking.track_state import TrackSnapshot
from activesearch.tracking.tracker import Tracker, TrackerSettings
from activesearch_sim.ideal_camera import TIMINGS

FRAME_RATE, SENSOR_WIDTH, HFOV_DEG, MIN_VISIBILITY = 5, 640, 60.0, 0.3
MISS_PROBABILITY, JITTER_FRACTION = 0.2, 0.04
CUT_PERIOD_S, CUT_S = 10, 3
BYTETRACK_PARAMETERS = [
    # `lost_track_buffer` is in frames at 30 per second, whatever `frame_rate` is.
    {"frame_rate": FRAME_RATE, "lost_track_buffer": 30 * buffer_s, "minimum_consecutive_frames": frame_count}
    for buffer_s in (4, 10)
    for frame_count in (1, 2)
]


class LabelledBoxes(NamedTuple):
    true_ids: Array
    boxes: Array


@dataclass(frozen=True)
class Video:
    name: str
    lens: Lens
    images: list[Image]
    ground_truth: list[LabelledBoxes]


class Score(NamedTuple):
    """`matched_count` is IDTP. `box_count` is that of the true boxes plus that of the tracked ones."""

    matched_count: int
    box_count: int
    switch_count: int

    @property
    def idf1(self) -> float:
        return 2 * self.matched_count / self.box_count


class RecordingTracker(Tracker):
    """Records the track that each detection is assigned to, which events do not say."""

    def assign_track_ids(self, look_id: int, frame: Frame, boxes: Array) -> Array:
        self._track_ids = np.full(len(boxes), -1)
        hits = [Hit("person", 0.9, tuple(box)) for box in boxes.tolist()]
        events = self.apply_detections(look_id, frame, hits, frame.time)[1]
        self._track_ids[self._track_ids < 0] = [int(e.object_id) for e in events if e.kind == "new"]
        return self._track_ids

    def _update_tracks(self, detections: Detections, nearby: TrackSnapshot, matches: Matches) -> list[int]:
        rows = nearby.rows[matches.track_indices]
        self._track_ids[matches.measurement_indices] = [int(self.tracks[row].id) for row in rows]
        return super()._update_tracks(detections, nearby, matches)


def load_video(directory: Path) -> Video:
    """Read a MOTChallenge directory at `FRAME_RATE`, scaled to `SENSOR_WIDTH`."""
    parser = configparser.ConfigParser()
    parser.read_string((directory / "seqinfo.ini").read_text())
    info = parser["Sequence"]
    scale, step = SENSOR_WIDTH / info.getint("imWidth"), round(info.getfloat("frameRate") / FRAME_RATE)
    lens = Lens(SENSOR_WIDTH, round(scale * info.getint("imHeight")), HFOV_DEG, 10)
    with av.open(next(directory.glob("video.*"))) as container:
        frames = itertools.islice(container.decode(video=0), 0, info.getint("seqLength"), step)
        images = [frame.to_ndarray(width=lens.width, height=lens.height, format="bgr24") for frame in frames]
    rows = np.loadtxt(directory / "gt.txt", delimiter=",")
    rows = rows[(rows[:, 6] > 0) & (rows[:, 8] >= MIN_VISIBILITY)]
    rows_by_frame = (rows[rows[:, 0] == 1 + step * index] for index in range(len(images)))
    truth = [clip_boxes(lens, rows[:, 1].astype(int), scale * rows[:, 2:6]) for rows in rows_by_frame]
    return Video(directory.name, lens, images, truth)


def clip_boxes(lens: Lens, true_ids: Array, boxes: Array) -> LabelledBoxes:
    """Clip `boxes` to the frame, as a detector does, and drop those with a side under 1 px."""
    corners = to_corners(boxes).clip(0, [lens.width, lens.height] * 2)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    is_kept = (boxes[:, 2:] >= 1).all(axis=1)
    return LabelledBoxes(true_ids[is_kept], boxes[is_kept])


def is_in_cut(frame_index: int) -> bool:
    return frame_index % (CUT_PERIOD_S * FRAME_RATE) >= (CUT_PERIOD_S - CUT_S) * FRAME_RATE


def generate_detections(video: Video, is_noisy: bool, has_cuts: bool, seed: int) -> list[LabelledBoxes]:
    """Return each frame's detections, shuffled. Jitter is Gaussian, on the centre and on each extent."""
    random, detections = np.random.default_rng(seed), []
    for index, (true_ids, boxes) in enumerate(video.ground_truth):
        order = random.permutation(len(boxes))
        order = order[random.random(len(order)) >= MISS_PROBABILITY * is_noisy]
        shifts, growths = random.normal(0, JITTER_FRACTION * is_noisy, (2, len(boxes), 2)) * boxes[:, 2:]
        boxes = boxes + np.hstack([shifts - growths / 2, growths])
        if has_cuts and is_in_cut(index):
            order = order[:0]
        detections.append(clip_boxes(video.lens, true_ids[order], boxes[order]))
    return detections


def run_tracker(video: Video, detections: Sequence[LabelledBoxes], skips_cuts: bool) -> list[Array]:
    """Return the track ids. If `skips_cuts`, a cut has no results, as when the camera points elsewhere."""
    lens = video.lens
    settings = TrackerSettings(
        {"person": 0.5}, (8, np.inf), lambda pans, tilts: lens.contains_direction(Pose(), pans, tilts)
    )
    tracker, track_ids = RecordingTracker(Rig(lens, TIMINGS["typical"]), settings), []
    for index, (image, (_, boxes)) in enumerate(zip(video.images, detections, strict=True)):
        frame = Frame(image, Pose(), index / FRAME_RATE)
        tracker.delete_departed(frame.time)
        is_skipped = skips_cuts and is_in_cut(index)
        track_ids.append(np.zeros(0, int) if is_skipped else tracker.assign_track_ids(index, frame, boxes))
    return track_ids


def run_bytetrack(
    python: str, detections_by_video: Sequence[Sequence[LabelledBoxes]], parameters: dict[str, int]
) -> list[list[list[int]]]:
    sequences = [[to_corners(boxes).tolist() for _, boxes in frames] for frames in detections_by_video]
    request = json.dumps({"parameters": parameters, "sequences": sequences}).encode()
    command = [python, "-I", Path(__file__).with_name("bytetrack_peer.py")]
    return json.loads(subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True).stdout)


def compute_score(
    video: Video, detections: Sequence[LabelledBoxes], track_ids: Sequence[Sequence[int]], has_cuts: bool
) -> Score:
    """A switch is a change of a target's track id since its last tracked detection, as in CLEAR MOT."""
    pairs = np.column_stack([np.concatenate([ids for ids, _ in detections]), np.concatenate(track_ids)])
    pairs = pairs[pairs[:, 1] >= 0].astype(int)
    overlaps = np.zeros(pairs.max(axis=0) + 1, int)
    np.add.at(overlaps, tuple(pairs.T), 1)
    matched_count = overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()
    true_count = sum(
        len(ids) for index, (ids, _) in enumerate(video.ground_truth) if not (has_cuts and is_in_cut(index))
    )
    changes = np.diff(pairs[np.argsort(pairs[:, 0], kind="stable")], axis=0) != 0
    return Score(int(matched_count), true_count + len(pairs), int((~changes[:, 0] & changes[:, 1]).sum()))


def score_videos(
    videos: Sequence[Video],
    detections: Sequence[Sequence[LabelledBoxes]],
    track_ids: Sequence[Sequence[Sequence[int]]],
    has_cuts: bool,
) -> list[Score]:
    """Return the score of each video, then the pooled score."""
    scores = [compute_score(*row, has_cuts) for row in zip(videos, detections, track_ids, strict=True)]
    return [*scores, Score(*np.sum(scores, axis=0).tolist())]


def print_row(title: str, idf1_scores: Sequence[Score], switch_scores: Sequence[Score]) -> None:
    pairs = zip(idf1_scores, switch_scores, strict=True)
    cells = (f"{first.idf1:.3f} / {second.switch_count}" for first, second in pairs)
    print(f"{title:36}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", nargs="+", type=Path, help="MOTChallenge directories, with video.*")
    parser.add_argument("--trackers", help="the Python of the `trackers` environment; omit to skip ByteTrack")
    parser.add_argument("--seed", type=int, default=0, help="of the misses and the jitter")
    options = parser.parse_args()
    videos = [load_video(directory) for directory in options.sequences]
    names = [*(video.name for video in videos), "all"]
    print(f"{'IDF1 / identity switches':36}" + "".join(f"{name:>16}" for name in names))
    for has_cuts, is_noisy in itertools.product((False, True), repeat=2):
        print(f"{'Noisy' if is_noisy else 'Exact'} detections{', with cuts' if has_cuts else ''}")
        detections = [generate_detections(video, is_noisy, has_cuts, options.seed) for video in videos]
        variants = {"Tracker, no results in a cut": True, "Tracker, empty results in a cut": False}
        for title, skips_cuts in (variants if has_cuts else {"Tracker": False}).items():
            track_ids = [run_tracker(*pair, skips_cuts) for pair in zip(videos, detections, strict=True)]
            scores = score_videos(videos, detections, track_ids, has_cuts)
            print_row(f"  {title}", scores, scores)
        if options.trackers:
            runs = [
                score_videos(videos, detections, run_bytetrack(options.trackers, detections, each), has_cuts)
                for each in BYTETRACK_PARAMETERS
            ]
            best_idf1_run = max(runs, key=lambda scores: scores[-1].idf1)
            print_row("  ByteTrack", best_idf1_run, min(runs, key=lambda scores: scores[-1].switch_count))


if __name__ == "__main__":
    main()
