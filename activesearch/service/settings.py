"""The config sections `[events]`, `[store]`, `[mqtt]`, `[web]` and `[log]`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from activesearch.settings import ConfigPath, Settings
from activesearch.wire import addresses
from activesearch.wire.sockets import Address, ServerKeys


def _build_pattern_validator(pattern: str, description: str) -> AfterValidator:
    """The error message quotes `description` instead of `pattern`."""

    def validate_text(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"should be {description}")
        return text

    return AfterValidator(validate_text)


TopicPrefix = Annotated[
    str, _build_pattern_validator(r"[\w-]+(/[\w-]+)*", "words with / between them, such as site/cameras")
]
Host = Annotated[
    str,
    _build_pattern_validator(
        r"(?a)[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F]*(:[\da-fA-F]*){2,7}",
        "a name or an IP address, with no scheme or port",
    ),
]


class EventsSettings(ServerKeys):
    """The ZeroMQ sockets that publish events and receive commands."""

    address: Address = addresses.DEFAULT_EVENTS_ADDRESS
    """Events are published here. Commands and replay use the next port, or the IPC path plus `-control`."""

    @field_validator("address")
    @classmethod
    def _require_fixed_port(cls, address: str) -> str:
        if address.startswith("tcp://") and address.endswith((":*", ":0", ":65535")):
            raise ValueError("needs a port from 1 to 65534, because the control socket uses the next one")
        return address


class StoreSettings(Settings):
    """Retention of events and their crops. The oldest events are deleted first."""

    max_days: Annotated[float, Field(gt=0)] = 30
    """Older events are deleted, except the latest event of each object that is still present."""
    max_mb: Annotated[float, Field(ge=2)] = 1000
    """The maximum size of the store on disk, in megabytes."""


class MqttSettings(Settings):
    """An MQTT broker to publish to. Omit the section to disable MQTT."""

    host: Host
    """The broker's name or IP address, with no scheme or port."""
    port: int | None = Field(None, ge=1, le=65535)
    """By default 1883, or 8883 with `tls`."""
    username: str | None = None
    """The user name, if the broker requires authentication."""
    password: SecretStr | None = None
    """Preferably set as `ACTIVESEARCH_MQTT__PASSWORD`."""
    password_file: ConfigPath | None = None
    """A file with the password, such as a systemd credential. It takes precedence over `password`."""
    tls: bool = False
    """Encrypt the connection, and verify the broker's certificate."""
    ca_file: ConfigPath | None = None
    """The certificate of the CA that signed the broker's, if it is not in the system's trust store."""
    prefix: TopicPrefix = "activesearch"
    """Topics start with this prefix, followed by the camera's name."""
    discovery: bool = True
    """Publish Home Assistant discovery messages."""
    discovery_prefix: TopicPrefix = "homeassistant"
    """The topic prefix under which Home Assistant reads discovery messages."""

    @model_validator(mode="after")
    def _check_dependent_keys(self) -> Self:
        if self.ca_file and not self.tls:
            raise ValueError("has a ca_file, so set tls = true")
        if (self.password or self.password_file) and self.username is None:
            raise ValueError("has a password, so set username too")
        return self


class WebSettings(Settings):
    """The web server for the operator's page, `/metrics` and `/healthz`."""

    enabled: bool = True
    """Whether to start the web server."""
    host: Host = "127.0.0.1"
    """The address to listen on; `"0.0.0.0"` is every interface. A non-loopback address requires a token."""
    port: int = Field(7780, ge=0, le=65535)
    """0 selects a free port, and logs it."""
    names: list[Host] = Field(default_factory=list)
    """Additional host names to accept, such as a reverse proxy's. Setting any requires a token."""
    token: SecretStr | None = None
    """At least 16 characters. If required and not set, it is generated as `web-token` in `state_dir`."""
    token_file: ConfigPath | None = None
    """A file with the token, such as a systemd credential."""
    cert_file: ConfigPath | None = None
    """A PEM certificate chain. If set, the server accepts only HTTPS."""
    key_file: ConfigPath | None = None
    """The certificate's private key, if it is not in `cert_file`."""

    @model_validator(mode="after")
    def _check_dependent_keys(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("has a key_file, so set cert_file too")
        return self


class LogSettings(Settings):
    """Logging to standard error."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    """`info` logs state changes; `debug` adds every look and event."""
    format: Literal["auto", "text", "journald", "json"] = "auto"
    """`auto` is `journald` under systemd and `text` elsewhere."""
