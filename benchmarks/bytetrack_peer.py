"""Runs ByteTrack for bytetrack_comparison.py, which starts this script with the Python of `trackers`.

Standard input is a JSON object: `parameters` of `ByteTrackTracker`, and `sequences`, each a list of frames,
each a list of (left, top, right, bottom). Standard output has the track id of each box, or -1 if it has none.
"""

import json
import sys

import numpy as np
import supervision
from trackers import ByteTrackTracker

SCORE = 0.9


def assign_track_ids(frames: list[list[list[float]]], parameters: dict[str, float]) -> list[list[int]]:
    """ByteTrack reports no id until it confirms a track. A track's first box gets that id retroactively."""
    tracker, track_ids, first_boxes = ByteTrackTracker(**parameters), [], []
    for corners in frames:
        count = len(corners)
        detections = supervision.Detections(
            np.reshape(corners, (-1, 4)), confidence=np.full(count, SCORE), data={"index": np.arange(count)}
        )
        earlier_tracklets = list(tracker.tracks)
        result, frame_ids = tracker.update(detections), np.full(count, -1)
        if count:
            frame_ids[result.data["index"]] = result.tracker_id
            new_tracklets = [tracklet for tracklet in tracker.tracks if tracklet not in earlier_tracklets]
            # The boxes that started tracklets come last in `result`, in the same order.
            indices = result.data["index"][count - len(new_tracklets) :]
            first_boxes += [(frame_ids, *pair) for pair in zip(indices, new_tracklets, strict=True)]
        track_ids.append(frame_ids)
    for frame_ids, index, tracklet in first_boxes:
        frame_ids[index] = tracklet.tracker_id
    return [frame_ids.tolist() for frame_ids in track_ids]


request = json.load(sys.stdin)
json.dump([assign_track_ids(frames, request["parameters"]) for frames in request["sequences"]], sys.stdout)
