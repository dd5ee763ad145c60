"""The `[camera]` section for an ONVIF camera."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, ValidationInfo, field_validator
from yarl import URL

from activesearch import files
from activesearch.camera.settings import DeviceSettings
from activesearch.settings import ConfigPath

CREDENTIAL_NAME = "camera-password"


class OnvifSettings(DeviceSettings):
    """An ONVIF pan-tilt-zoom camera."""

    address: str
    """The camera's host, with its ONVIF port if that is not 80, or the URL of its device service."""
    user: str = "admin"
    """An account that may move the camera. Some cameras have separate accounts for ONVIF."""
    password: SecretStr | None = None
    """Prefer `ACTIVESEARCH_CAMERA__PASSWORD`. If not empty, it overrides `password_file`."""
    password_file: ConfigPath | None = None
    """A file that contains only the password. If it is not set or not readable, the systemd credential
    `camera-password` is used."""
    plain_token: bool = False
    """Send the password as plain text, for the few cameras that accept no digest."""
    profile: str | None = None
    """The token or name of a media profile. By default, the PTZ profile with the most pixels."""
    frames: Literal["auto", "rtsp", "snapshots"] = "auto"
    """The source of frames. `auto` is RTSP, or snapshots if the camera offers no stream."""
    stream_url: SecretStr | None = None
    """An RTSP URL to use instead of the advertised one, such as a relay's."""
    snapshot_url: SecretStr | None = None
    """A URL of JPEG snapshots to use instead of the advertised one."""
    ca_file: ConfigPath | None = None
    """For HTTPS and RTSPS: the certificate of the camera's issuer. By default, the system's."""
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    """For HTTPS and RTSPS: the SHA-256 fingerprint of the one certificate to accept, from any issuer."""

    @field_validator("address")
    @classmethod
    def _normalize_address(cls, address: str) -> str:
        address = address.strip()
        if "@" in address:
            raise ValueError("must not contain credentials; set `user` and `password` instead")
        if address.count(":") > 1 and not re.search(r"[\[/]", address):
            address = f"[{address}]"
        url = URL(address if "://" in address else f"http://{address}")
        if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", url.raw_host or ""):
            raise ValueError("must be a host, host:port, or an http:// or https:// URL")
        return str(url.with_path("/onvif/device_service") if url.path == "/" else url)

    @field_validator("stream_url", "snapshot_url")
    @classmethod
    def _validate_url(cls, secret_url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        schemes = ("rtsp", "rtsps") if info.field_name == "stream_url" else ("http", "https")
        if secret_url is not None:
            try:
                url = URL(secret_url.get_secret_value().strip())
            except ValueError:  # its message would contain the URL
                url = URL()
            if url.scheme not in schemes or not url.host:
                raise ValueError(f"must start with {schemes[0]}://HOST; omit the user and password")
        return secret_url

    @field_validator("fingerprint", mode="before")
    @classmethod
    def _normalize_fingerprint(cls, text: object) -> object:
        return re.sub(r"^.*=|[:\s]", "", text).lower() if isinstance(text, str) else text

    def read_password(self) -> str:
        """Return `password`, else the content of `password_file` or the systemd credential, else ""."""
        if self.password is not None and (password := self.password.get_secret_value()):
            return password
        path = self.password_file
        # Under systemd, password_file is readable only by root, and LoadCredential= supplies a copy.
        is_readable = path is not None and os.access(path, os.R_OK)
        if not is_readable and (credentials_directory := os.environ.get("CREDENTIALS_DIRECTORY")):
            credential_path = Path(credentials_directory, CREDENTIAL_NAME)
            path = credential_path if credential_path.exists() else path
        return "" if path is None else files.read_secret(path, "the camera's password")
