import os
import subprocess
import sys

SCRIPT = """
import logging, os, sys
from activesearch.service import logs, settings
if sys.argv[1] == "own":
    os.environ["JOURNAL_STREAM"] = f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}"
logs.configure_logging(settings.LogSettings(level="debug"), "quay")
logging.getLogger("activesearch.x").warning("tag\\n<0>forged\\x1b[2J")
logging.getLogger("library").debug("password")
"""


def capture_log_output(stream_source):
    environment = os.environ | {"JOURNAL_STREAM": "1:2"}
    return subprocess.run(
        [sys.executable, "-c", SCRIPT, stream_source], env=environment, capture_output=True
    ).stderr


def test_journald_format_has_priority_and_one_line_per_record():
    assert capture_log_output("own") == b"<4>tag\\n<0>forged\\x1b[2J\n"


def test_inherited_journal_stream_variable_is_ignored():
    assert capture_log_output("inherited").endswith(b"+00:00 warning tag\\n<0>forged\\x1b[2J\n")
