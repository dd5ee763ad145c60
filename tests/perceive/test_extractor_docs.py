"""The sample of docs/extractors.md, registered and configured as that page describes."""

import sys
import tomllib

import cv2
import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.geometry import Lens, Pose, Rig, Timing
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.protocol import Needs
from activesearch.tracking.observations import FrameObservations
from tests.common import extract_code_samples, read_doc

PAGE = read_doc("extractors.md")
RIG = Rig(Lens(640, 360, 60, 10), Timing(80, 80, 1.1, 1.25))


def install_sample(directory, pyproject):
    """Write the sample module and the metadata that installing its package would create."""
    [source] = extract_code_samples(PAGE, "python")
    (directory / "colour_contrast.py").write_text(source, "utf-8")
    [(group, entry_points)] = pyproject["project"]["entry-points"].items()
    [(name, target)] = entry_points.items()
    metadata_directory = directory / "colour_contrast-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: colour-contrast\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")


def test_sample_extractor_directs_first_view_to_coloured_object(tmp_path, monkeypatch, request):
    pyproject, config = map(tomllib.loads, extract_code_samples(PAGE, "toml"))
    install_sample(tmp_path, pyproject)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("colour_contrast", None))
    spec = SearchSpec(RIG, [Pose()], Needs(("buoy",), 32), ["buoy"])
    policy = BeliefPolicy.from_settings(spec, SearchSettings(**config["search"]))

    image = np.full((360, 640, 3), (120, 90, 60), np.uint8)
    cv2.circle(image, (500, 260), 6, (0, 120, 255), -1)
    frame = Frame(image, Pose(), 0)
    policy.process_wide_frame(frame)
    policy.apply_observations(FrameObservations(frame))

    view = policy.plan_views(Pose(), []).route[0]
    assert view.zoom > 2
    assert RIG.lens.contains_direction(view, *RIG.lens.to_directions(Pose(), 500, 260))
