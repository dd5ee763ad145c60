"""Privacy zones through a new calibration, and the purge of what is already stored."""

import json
from functools import cache

import numpy as np
import pytest

from activesearch.camera import calibration
from activesearch.camera.landmarks import Landmarks
from activesearch.cli.commands import calibrate
from activesearch.errors import InputError
from activesearch.geometry import Lens, Pose, compute_rotation_matrix, to_angles
from activesearch.pipeline.purge import purge_private_data
from activesearch.zones.loading import load_privacy_zones
from activesearch.zones.store import ZoneStore
from activesearch.zones.zone import Zone
from activesearch_sim.scenes.coast import Coast
from tests.camera.virtual_cameras import build_spec, build_true_calibration, create_in_process_camera
from tests.pipeline.synthetic_scene import StepRecorder, create_camera, create_patrol
from tests.zones.test_private_files import SCENE, count_private_landmarks, count_private_rows

PRIVACY_ZONE = Zone(name="Next dor", kind="privacy", pan=(5, 15), tilt=(-5, 5))


@cache
def build_calibration(name, shift_deg=0, seed=0, **overrides):
    """Return a calibration in which the scene lies `shift_deg` degrees further right."""
    lens = Lens(640, 360, 60)
    image = Coast(seed).render(lens, Pose())
    landmarks = Landmarks.from_image(image, lens, Pose()).rotate(compute_rotation_matrix(Pose(shift_deg)))
    return build_true_calibration(build_spec(), id=name, landmarks=landmarks.to_base64(), **overrides)


def open_zone_store(state_directory, zones, *calibration_args):
    return ZoneStore(
        zones,
        state_directory,
        create_in_process_camera(state_directory, calibration=build_calibration(*calibration_args))[0],
    )


@pytest.fixture
def run_calibrate(tmp_path, monkeypatch):
    """Run `activesearch calibrate` on `tmp_path`, with the measurement replaced by a given calibration."""

    def run_command(measured_calibration, zones_toml=""):
        async def return_calibration(device, connect_timeout_s):
            return measured_calibration

        monkeypatch.setattr(calibrate, "_run_calibration", return_calibration)
        config = tmp_path / "camera.toml"
        config.write_text(
            f'state_dir = "."\n{zones_toml}\n[recognizer]\nname = "codes"\n'
            '[camera]\ndriver = "onvif"\naddress = "127.0.0.1:9"\npassword = "unused"\n'
        )
        calibrate.calibrate_camera(config)
        saved = calibration.load_calibration(tmp_path)
        assert (tmp_path / f"calibrations/{saved.id}.json").read_text() == saved.model_dump_json(indent=2)
        return saved.reference_landmarks

    return run_command


def test_renamed_config_zone_stays_where_calibration_moved_it(tmp_path):
    open_zone_store(tmp_path, [PRIVACY_ZONE], "a")
    open_zone_store(tmp_path, [PRIVACY_ZONE], "b", 15)
    zone_store = open_zone_store(tmp_path, [PRIVACY_ZONE.model_copy(update={"name": "Next door"})], "b", 15)
    assert (zone_store.all_zones[0].name, zone_store.all_zones[0].pan, zone_store.confirmation_reason) == (
        "Next door",
        pytest.approx((20, 30), abs=0.01),
        "",
    )


@pytest.mark.parametrize(
    "edits", [[[PRIVACY_ZONE.model_copy(update={"pan": (5, 16)})]], [[], [PRIVACY_ZONE]]]
)
def test_config_zone_edited_after_calibration_moved_it_needs_confirmation(tmp_path, edits):
    open_zone_store(tmp_path, [PRIVACY_ZONE], "a")
    for zones in [PRIVACY_ZONE], *edits:
        zone_store = open_zone_store(tmp_path, zones, "b", 15)
    assert "edited" in zone_store.confirmation_reason
    zone_store.confirm_zones()
    assert not open_zone_store(tmp_path, edits[-1], "b", 15).confirmation_reason


def test_privacy_zone_converted_by_motors_alone_needs_confirmation(tmp_path):
    open_zone_store(tmp_path, [PRIVACY_ZONE], "a")
    assert "calibration" in open_zone_store(tmp_path, [PRIVACY_ZONE], "b", 0, 1).confirmation_reason


def test_first_calibration_stores_no_landmark_of_config_zone(run_calibrate):
    landmarks = run_calibrate(
        build_calibration("a"), '[[zones]]\nkind = "privacy"\npan = [5, 15]\ntilt = [-5, 5]'
    )
    assert not PRIVACY_ZONE.contains_direction(*to_angles(landmarks.rays), 4).any()
    assert len(landmarks.rays) > 100


def test_recalibration_stores_no_landmark_of_operator_zone(tmp_path, run_calibrate):
    open_zone_store(tmp_path, [], "a").set_operator_zones([PRIVACY_ZONE])
    pans, tilts = to_angles(run_calibrate(build_calibration("b", 15)).rays)
    assert not PRIVACY_ZONE.contains_direction(pans - 15, tilts, 4).any()
    assert PRIVACY_ZONE.contains_direction(pans, tilts).any()


def test_recalibration_fails_closed_if_zones_cannot_be_located(tmp_path, run_calibrate):
    open_zone_store(tmp_path, [], "a").set_operator_zones([PRIVACY_ZONE])
    with pytest.raises(InputError, match="not saved"):
        run_calibrate(build_calibration("b", 0, 1, turning="relative"))
    assert calibration.load_calibration(tmp_path).id == "a"
    assert len(run_calibrate(build_calibration("b", 0, 1)).rays) == 0


async def test_zones_confirmed_after_mount_shift_are_not_shifted_again(tmp_path):
    camera, device = create_in_process_camera(tmp_path, calibration=build_calibration("a"))
    device.head.mount_offset = 8.0, 0.0
    search = create_patrol(camera, 60, zones=[PRIVACY_ZONE], state_directory=tmp_path)
    await StepRecorder.record_run(search, lambda step: True)
    assert "mount has moved" in search.zone_store.confirmation_reason
    search.confirm_zones()
    await StepRecorder.record_run(search, lambda step: True)
    zone_store = open_zone_store(tmp_path, [PRIVACY_ZONE], "b", -8)
    assert (zone_store.all_zones[0].pan, zone_store.confirmation_reason) == (
        pytest.approx(PRIVACY_ZONE.pan, abs=1),
        "",
    )


def test_load_privacy_zones_converts_directions_and_fails_closed(tmp_path):
    assert not load_privacy_zones(tmp_path).is_active
    open_zone_store(tmp_path, [PRIVACY_ZONE], "a")
    calibration.save_calibration(build_calibration("b", 15), tmp_path)
    stored = (tmp_path / "zones.json").read_bytes()
    privacy = load_privacy_zones(tmp_path)
    assert privacy.is_private("a", [10, 15.4, 25], 0).tolist() == [True, True, False]
    assert privacy.is_private("b", [10, 25], 0).tolist() == [False, True]
    assert privacy.is_private("unknown", 100, 0)
    assert (tmp_path / "zones.json").read_bytes() == stored
    (tmp_path / "zones.json").write_text("{")
    assert load_privacy_zones(tmp_path).is_private("b", 100, 0)


async def test_purge_cleans_zone_file_and_memory(tmp_path):
    ignore_zone = Zone(kind="ignore", pan=(100, 110), tilt=(0, 5))
    await StepRecorder.record_run(
        create_patrol(create_camera(SCENE), 4, zones=[ignore_zone], state_directory=tmp_path)
    )
    (tmp_path / "memory.npz.damaged").write_bytes((tmp_path / "memory.npz").read_bytes())
    privacy = load_privacy_zones(tmp_path, [ignore_zone, PRIVACY_ZONE], 0.5)
    changed_paths = purge_private_data(tmp_path, privacy)
    assert {path.name for path in changed_paths} == {"zones.json", "memory.npz", "memory.npz.damaged"}
    assert (count_private_rows(tmp_path), count_private_landmarks(tmp_path)) == (0, 0)
    with np.load(tmp_path / "memory.npz") as file:
        assert (sorted(file), len(file["finds"])) == (["finds", "format", "index"], 1)
    assert purge_private_data(tmp_path, privacy) == []


async def test_running_search_purges_every_calibration(tmp_path):
    calibration.save_calibration(build_calibration("a"), tmp_path)
    search = create_patrol(
        create_in_process_camera(tmp_path, calibration=build_calibration("b", 15))[0],
        1,
        state_directory=tmp_path,
    )
    await search.replace_zones([PRIVACY_ZONE])
    await search.purge_private_data()
    for name, shift_deg in ("calibration", 0), ("calibrations/b", 0), ("calibrations/a", 15):
        landmarks = Landmarks.from_base64(json.loads((tmp_path / f"{name}.json").read_text())["landmarks"])
        pans, tilts = to_angles(landmarks.rays)
        assert not PRIVACY_ZONE.contains_direction(pans + shift_deg, tilts, 4).any()
        assert len(pans) > 100
