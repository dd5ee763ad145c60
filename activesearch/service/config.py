"""The top-level config model, and the function that loads it. Each package defines its own section."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import platformdirs
from pydantic import BaseModel, Field, PrivateAttr, create_model

from activesearch import plugins
from activesearch.camera.protocol import Driver
from activesearch.errors import InputError
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.settings import RecognizerSettings
from activesearch.scheduling.settings import PatrolSettings
from activesearch.service.config_file import ConfigFile
from activesearch.service.identity import Identity, check_assigned_directory, find_state_directory
from activesearch.service.settings import (
    EventsSettings,
    LogSettings,
    MqttSettings,
    StoreSettings,
    WebSettings,
)
from activesearch.settings import ConfigPath, Settings
from activesearch.zones.zone import Zone

COMPUTED_DEFAULTS: dict[tuple[type[BaseModel], str], str] = {
    (SearchSettings, "in_flight"): "the number of workers"
}
"""Descriptions of the defaults that `load_config` computes in place of the model's, by model and field."""

_DRIVER_KEY = ("camera", "driver")


class Config(Settings):
    """Keys that come before the first section."""

    name: str = Field(min_length=1, max_length=100)
    """The camera's name in events, MQTT topics and metrics. By default, the file's name without `.toml`."""
    state_dir: ConfigPath
    """The directory for events, calibration and site memory. By default `$STATE_DIRECTORY`, which systemd
    sets, or else a subdirectory of `activesearch` in the user's state directory (`~/.local/state` on Linux).
    That subdirectory is named after the camera, and is still found after the camera is renamed."""
    north: float | None = Field(None, ge=-360, le=360)
    """The compass bearing of pan 0, in degrees. If set, events have bearings and `ctl look` accepts them."""
    camera: Settings
    recognizer: RecognizerSettings
    search: SearchSettings = SearchSettings()
    patrol: PatrolSettings = PatrolSettings()
    zones: list[Zone] = Field(default_factory=list)
    events: EventsSettings = EventsSettings()
    store: StoreSettings = StoreSettings()
    mqtt: MqttSettings | None = None
    web: WebSettings = WebSettings()
    log: LogSettings = LogSettings()
    _path: Path = PrivateAttr()

    @property
    def identity(self) -> Identity:
        """The record that `lock_state_directory` saves in the state directory."""
        camera_fields = vars(self.camera)
        return Identity(
            config_path=self._path,
            name=self.name,
            driver=camera_fields["driver"],
            address=str(camera_fields.get("address") or ""),
            source=str(camera_fields.get("profile") or Path(camera_fields.get("image") or "").name),
        )

    @property
    def driver(self) -> Driver[Any]:
        """The plug-in that `camera.driver` names."""
        driver: Driver[Any] = plugins.load("cameras", vars(self.camera)["driver"])
        return driver


def load_config(path: Path | str, environment: Mapping[str, str] = os.environ) -> Config:
    """Read the config at `path` and apply the overrides in `environment`.

    Raises `InputError` with the file, the key and the fix if a value is invalid.
    """
    config_file = ConfigFile(Path(path), environment)
    config = config_file.validate(_build_config_model(config_file), name=config_file.path.stem)
    search = config.search
    if "in_flight" not in search.model_fields_set:
        worker_count = len(config.recognizer.addresses) or config.recognizer.workers
        search = search.model_copy(update={"in_flight": worker_count})
    config._path = config_file.path.resolve()
    state_directory = config.state_dir or _find_default_state_directory(config.identity, environment)
    return config.model_copy(update={"search": search, "state_dir": state_directory})


def _build_config_model(config_file: ConfigFile) -> type[Config]:
    """Return a subclass of `Config` with the selected driver's `[camera]` model, and optional `state_dir`."""
    driver_name = config_file.get_raw_value(*_DRIVER_KEY)
    if not isinstance(driver_name, str):
        choices = " or ".join(f'"{name}"' for name in plugins.list_names("cameras"))
        raise config_file.build_error(_DRIVER_KEY, f"is missing; under [camera], write driver = {choices}")
    try:
        driver_model = plugins.load("cameras", driver_name).settings_model
    except InputError as error:
        raise config_file.build_error(_DRIVER_KEY, str(error)) from None
    driver_literal: Any = Literal[driver_name.casefold()]
    camera_model = create_model(driver_model.__name__, __base__=driver_model, driver=(driver_literal, ...))
    return create_model(
        "Config", __base__=Config, camera=(camera_model, ...), state_dir=(ConfigPath | None, None)
    )


def _find_default_state_directory(identity: Identity, environment: Mapping[str, str]) -> Path:
    if systemd_directories := environment.get("STATE_DIRECTORY"):
        directory = Path(systemd_directories.partition(":")[0])
        check_assigned_directory(directory, identity)
        return directory
    default_names = [make_slug(identity.name), make_slug(identity.config_path.stem)]
    return find_state_directory(platformdirs.user_state_path("activesearch"), identity, default_names)


def make_slug(name: str) -> str:
    """Return `name` with only ASCII letters, digits, `-` and `_`, for use in a path or an MQTT topic.

    If any character is replaced, a checksum of `name` is appended to keep different names distinct.
    """
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    sanitized_name = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    return f"{sanitized_name}-{zlib.crc32(name.encode(errors='replace')):08x}"
