"""The `[recognizer]` section."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from activesearch.settings import ConfigPath
from activesearch.wire.sockets import Address, ClientKeys


class RecognizerSettings(ClientKeys):
    """The workers that detect objects in frames. The daemon starts them, or connects to running ones."""

    name: str | None = None
    """The recognizer to start: faces, codes, detector, like, a plug-in, or `my_module:function`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """That recognizer's options, such as `{ model = "yolo.onnx" }`."""
    folder: ConfigPath = Field(Path(), validate_default=True)
    """The workers' working directory, in which `my_module` and relative paths in `options` are resolved."""
    workers: int = Field(1, ge=1, le=64)
    """The number of worker processes to start."""
    addresses: tuple[Address, ...] = ()
    """The addresses of running workers, such as `["tcp://gpu:5601"]`. If set, no worker is started."""
    server_keys: dict[Address, ConfigPath] = Field(default_factory=dict)
    """By address, the NAME.key file of each worker whose key is not `server_key`."""
    timeout_s: float = Field(30.0, gt=0, le=86400)
    """The timeout of one attempt. After it, the look is retried, on another worker if one is ready."""
    tries: int = Field(3, ge=1, le=10)
    """The maximum number of attempts per look."""
    heartbeat_s: float = Field(5.0, ge=0.1, le=3600)
    """The heartbeat timeout, after which a worker is disconnected. Slow inference does not trigger it."""
    queue: int = Field(64, ge=1)
    """The maximum number of looks that await a result."""

    @property
    def max_request_s(self) -> float:
        """The maximum duration of a request. An attempt may start until `tries` × `timeout_s` have passed."""
        return (self.tries + 1) * self.timeout_s

    @model_validator(mode="after")
    def _check_worker_source(self) -> Self:
        if not self.name and not self.addresses:
            raise ValueError('set `name`, such as "faces", or the `addresses` of running workers')
        if unknown_addresses := self.server_keys.keys() - set(self.addresses):
            raise ValueError(f"`server_keys` names {min(unknown_addresses)}, which is not among `addresses`")
        return self
