"""Downloads from the Hugging Face hub."""

import os
from contextlib import suppress
from pathlib import Path

from activesearch.errors import InputError

MAX_TIMEOUT_S = 86400
"""epoll takes milliseconds as a C int, so the hub's HTTP client overflows on a timeout above 24 days."""


def cap_timeouts() -> None:
    """Limit the hub's timeouts to MAX_TIMEOUT_S, for child processes too. It reads them when imported."""
    for variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        with suppress(KeyError, ValueError):
            os.environ[variable] = str(min(int(os.environ[variable]), MAX_TIMEOUT_S))


def download_model(model: str) -> Path:
    """Download the configuration files and weights of `model`, and return their cache directory."""
    try:
        from huggingface_hub import snapshot_download

        # Safetensors only: the older weight files are pickles.
        return Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors"]))
    except Exception as error:  # The hub client does not wrap its HTTP library's errors.
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{model} is not a directory, and its download from the hub failed: {cause}"
        ) from error
