"""Writes a small MOTChallenge directory."""

import cv2
import numpy as np

WIDTH, HEIGHT, FPS, FRAME_COUNT = 320, 240, 5, 150
INFO = (
    f"[Sequence]\nframeRate={FPS}\nseqLength={FRAME_COUNT}\nimWidth={WIDTH}\nimHeight={HEIGHT}\nminPx=100\n"
)
WALKERS = [(0, 40, 20, 30, 4), (10, 60, 280, 100, -3), (50, 149, 40, 160, 2), (70, 149, 150, 60, 0)]
"""Per target: its first and last frame index, its initial x and y, and its speed in pixels per frame."""


def generate_rows():
    """Return `gt.txt` rows of the walkers, of a briefly visible target and of an unscored one."""
    rows = []
    for target_id, (first_index, last_index, x, y, speed) in enumerate(WALKERS, 1):
        for index in range(first_index, last_index + 1):
            visibility = 0.1 if 20 <= index < 25 else 1
            rows.append(
                [index + 1, target_id, x + speed * (index - first_index), y, 10, 24, 1, 1, visibility]
            )
    rows += [[index + 1, 8, 250, 200, 10, 24, 1, 1, 1] for index in range(10)]
    rows += [[index + 1, 9, 20, 200, 10, 24, 0, 7, 1] for index in range(FRAME_COUNT)]
    return np.array(rows)


def write_sequence(directory, as_video=True):
    """Write `video.avi` and `gt.txt`, or else MOT17's layout of `img1/` and `gt/gt.txt`."""
    rows = generate_rows()
    labels_path = directory / ("gt.txt" if as_video else "gt/gt.txt")
    labels_path.parent.mkdir(parents=True)
    np.savetxt(labels_path, rows, fmt="%g", delimiter=",")
    (directory / "seqinfo.ini").write_text(INFO)
    background = cv2.resize(
        np.random.default_rng(0).integers(70, 120, (30, 40, 3), np.uint8), (WIDTH, HEIGHT)
    )
    if as_video:
        writer = cv2.VideoWriter(
            str(directory / "video.avi"), cv2.VideoWriter.fourcc(*"MJPG"), FPS, (WIDTH, HEIGHT)
        )
    else:
        (directory / "img1").mkdir()
    for frame_number in range(1, FRAME_COUNT + 1):
        image = background.copy()
        for box in rows[rows[:, 0] == frame_number, 2:6].astype(int).tolist():
            cv2.rectangle(image, box, (230, 230, 240), cv2.FILLED)
        if as_video:
            writer.write(image)
        else:
            cv2.imwrite(str(directory / f"img1/{frame_number}.jpg"), image)
    if as_video:
        writer.release()
    return directory
