"""A camera's state directory is found again after its name, config path or address changes."""

import pytest

from activesearch.errors import InputError
from activesearch.service.config import load_config
from activesearch.service.state_lock import lock_state_directory


@pytest.fixture(autouse=True)
def state_root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "xdg/activesearch"


@pytest.fixture
def write_config(tmp_path):
    def write_config(relative_path, address="192.0.2.1", **top_level_keys):
        path = tmp_path / relative_path
        path.parent.mkdir(exist_ok=True)
        header = "".join(f'{key} = "{value}"\n' for key, value in top_level_keys.items())
        camera = f'[camera]\ndriver = "onvif"\naddress = "{address}"\n'
        path.write_text(f'{header}{camera}[recognizer]\nname = "codes"\n')
        return path

    return write_config


def load_and_lock_state(path, **environment):
    config = load_config(path, environment)
    with lock_state_directory(config.state_dir, config.identity) as directory:
        return directory


def test_daemon_keeps_pause_after_rename(daemon_harness, state_root):
    del daemon_harness.settings["state_dir"]
    environment = {"XDG_STATE_HOME": str(state_root.parent)}
    store_id = daemon_harness.start(environment, name="quay").get_status().store
    with daemon_harness.open_control() as control:
        control.pause()
    daemon_harness.stop()
    status = daemon_harness.start(environment, name="Nordkai").get_status()
    assert (status.paused, status.store) == (True, store_id)


def test_daemons_with_equal_file_names_have_separate_state(daemon_harness, state_root):
    del daemon_harness.settings["state_dir"]
    daemon_harness.settings["recognizer"] = {"name": "codes"}
    environment, store_ids = {"XDG_STATE_HOME": str(state_root.parent)}, []
    for site in ("north", "south"):
        daemon_harness.config_path = daemon_harness.directory / site / "camera.toml"
        daemon_harness.config_path.parent.mkdir()
        store_ids.append(
            daemon_harness.start(environment, camera={"image": "../scene.png"}).get_status().store
        )
        daemon_harness.stop()
    assert store_ids[0] != store_ids[1]


def test_state_follows_changes_of_name_path_and_address(write_config):
    directory = load_and_lock_state(write_config("a/quay.toml"))
    other_directory = load_and_lock_state(write_config("b/quay.toml", "192.0.2.9"))
    assert directory != other_directory
    assert load_and_lock_state(write_config("a/quay.toml", name="Süd")) == directory
    assert load_and_lock_state(write_config("a/quay.toml", "192.0.2.2", name="Süd")) == directory
    write_config("a/quay.toml").unlink()
    assert load_and_lock_state(write_config("c/pier.toml", "192.0.2.2")) == directory
    assert load_config("a/../b/quay.toml", {}).state_dir == other_directory


@pytest.mark.parametrize("keys", [{}, {"name": "Quay"}, {"name": "Pier"}])
def test_state_without_identity_record_is_found(write_config, state_root, keys):
    (state_root / "quay").mkdir(parents=True)
    assert load_config(write_config("quay.toml", **keys), {}).state_dir == state_root / "quay"


def test_unowned_privacy_zones_are_not_abandoned(write_config, state_root):
    (state_root / "quay").mkdir(parents=True)
    (state_root / "quay/zones.json").write_text('{"zones": [{"zone": {"kind": "privacy"}}]}')
    with pytest.raises(InputError, match=r"has privacy zones.*state_dir = "):
        load_config(write_config("camera.toml", name="pier"), {})


@pytest.mark.parametrize(
    ("path", "address", "is_original_deleted"),
    [("quay.toml", "192.0.2.2", False), ("b/pier.toml", "192.0.2.1", False), ("b/x.toml", "192.0.2.2", True)],
)
def test_ambiguous_state_is_refused_with_fix(write_config, path, address, is_original_deleted):
    original_path = write_config("quay.toml")
    directory = load_and_lock_state(original_path)
    if is_original_deleted:
        original_path.unlink()
    name = "quay" if is_original_deleted else "pier"
    with pytest.raises(InputError, match=f'^.*state_dir = "{directory}" if .*$'):
        load_config(write_config(path, address, name=name), {})
    assert load_and_lock_state(write_config(path, address, name=name, state_dir=directory)) == directory
    assert load_and_lock_state(write_config(path, address, name=name)) == directory


def test_renamed_systemd_instance_does_not_start_empty(write_config, state_root):
    path = write_config("quay.toml")
    load_and_lock_state(path, STATE_DIRECTORY=str(state_root / "quay"))
    with pytest.raises(InputError, match="move its files"):
        load_config(path.rename("pier.toml"), {"STATE_DIRECTORY": str(state_root / "pier")})
