"""Reading MOTChallenge directories."""

import shutil

import numpy as np
import pytest

from activesearch.errors import InputError
from activesearch.geometry import Lens, Pose
from activesearch_sim.labels.mot import read_track_rows
from activesearch_sim.patrol import load_scenario
from tests.simulator.sequences import HEIGHT, INFO, WIDTH, write_sequence


@pytest.fixture(scope="module")
def sequence(tmp_path_factory):
    return write_sequence(tmp_path_factory.mktemp("mot") / "video")


def test_video_and_frame_directory_give_same_scenario(sequence, tmp_path):
    for directory in sequence, write_sequence(tmp_path / "frames", as_video=False):
        scenario = load_scenario(directory, None, 60)
        assert (scenario.resolve_duration(None), scenario.resolve_duration(99)) == (30, 30)
        assert scenario.default_min_px == 100
        assert scenario.tracks.compute_intervals(1, 30) == {
            1: (0, 8.2),
            2: (2, 12.2),
            3: (10, 30),
            4: (14, 30),
        }
        for time_s in 15, 3, 29.9:
            image = scenario.scene.render(Lens(WIDTH, HEIGHT, 60), Pose(), time_s)
            for x, y, width, height in scenario.tracks.get_boxes(time_s).boxes.astype(int):
                assert image[y : y + height, x : x + width].mean() > 210


def test_oracle_ground_truth_excludes_occluded_and_unscored_rows(sequence):
    get_ground_truth = load_scenario(sequence, None, 60).ground_truth
    assert [len(get_ground_truth(time_s).boxes) for time_s in (0, 3, 4.5, 5)] == [2, 2, 0, 2]


@pytest.mark.parametrize(
    "text", ["2,7,1,2,3,4", "\ufeff2, 7, 1.0, 2, 3, 4, 1, -1, -1\r\n\r\n", "2,7,1,2,3,4,1,-4.2,0.1,0"]
)
def test_rows_without_visibility_are_visible(tmp_path, text):
    (tmp_path / "gt.txt").write_bytes(text.encode())
    rows = read_track_rows(tmp_path / "gt.txt")
    assert np.hstack([column.ravel() for column in rows]).tolist() == [1, 7, 1, 2, 3, 4, 1, 1]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("seqinfo.ini", None, "has no seqinfo.ini"),
        ("seqinfo.ini", "frameRate=5", "not an INI file"),
        ("seqinfo.ini", "[Video]", r"no \[Sequence\]"),
        ("seqinfo.ini", INFO.replace("frameRate=5", "frameRate=0"), "frameRate"),
        ("seqinfo.ini", INFO.replace("imHeight=240", ""), "imHeight"),
        ("seqinfo.ini", INFO.replace("minPx=100", "minPx=nan"), "minPx"),
        ("seqinfo.ini", INFO.replace("320", "640"), "640×240, but the frames are 320×240"),
        ("seqinfo.ini", INFO.replace("150", "151"), "151, but there are 150 frames"),
        ("video.avi", None, "0 video files"),
        ("second.mp4", "", "2 video files"),
        ("video.avi", "text", "not a video"),
        ("gt.txt", "", "no rows"),
        ("gt.txt", "1,1,0,0,5,5\n1 1 0 0 5 5", r"gt\.txt:2: .*comma-separated"),
        ("gt.txt", "1,1,nan,0,5,5", "finite"),
        ("gt.txt", "0,1,0,0,5,5", "frame number is 0"),
        ("gt.txt", "1,-1,0,0,5,5", "id is -1"),
        ("gt.txt", "1,1,0,0,-5,5", "-5×5"),
    ],
)
def test_invalid_sequence_gives_one_line_error(sequence, tmp_path, name, text, cause):
    directory = shutil.copytree(sequence, tmp_path / "copy")
    if text is None:
        (directory / name).unlink()
    else:
        (directory / name).write_text(text)
    with pytest.raises(InputError, match=cause) as error:
        load_scenario(directory, None, 60)
    assert "\n" not in str(error.value)
