"""Logging to standard error, one line per record, formatted for a terminal, for journald or as JSON."""

import json
import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime

from activesearch.errors import escape_unprintable
from activesearch.service.settings import LogSettings

_SYSLOG_PRIORITIES = {
    logging.DEBUG: 7,
    logging.INFO: 6,
    logging.WARNING: 4,
    logging.ERROR: 3,
    logging.CRITICAL: 2,
}


class _SingleLineFormatter(logging.Formatter):
    def __init__(self, log_format: str, camera_name: str) -> None:
        super().__init__()
        self._log_format = log_format
        self._camera_name = camera_name

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        if self._log_format == "json":
            fields = {"time": timestamp, "level": level, "camera": self._camera_name, "logger": record.name}
            return json.dumps(fields | {"message": message})
        message = escape_unprintable(message)
        if self._log_format == "journald":
            priority = _SYSLOG_PRIORITIES.get(record.levelno, _SYSLOG_PRIORITIES[logging.INFO])
            return f"<{priority}>{message}"
        return f"{timestamp} {level:<7} {message}"


def _is_stderr_journald() -> bool:
    # Desktop terminals inherit JOURNAL_STREAM, so compare it with the device and inode of standard error.
    with suppress(OSError):
        stat = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{stat.st_dev}:{stat.st_ino}"
    return False


def configure_logging(settings: LogSettings, camera_name: str) -> None:
    """Apply `settings` to this project's loggers.

    Other libraries stay at WARNING, because their debug output contains requests with credentials.
    """
    log_format = settings.format
    if log_format == "auto":
        log_format = "journald" if _is_stderr_journald() else "text"
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter(log_format, camera_name))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("activesearch", "activesearch_onvif", "activesearch_sim"):
        logging.getLogger(package).setLevel(settings.level.upper())
