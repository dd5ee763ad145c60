"""Helpers for all tests: paths, installed commands, and the code samples in the docs."""

import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
COMMAND = [sys.executable, "-m", "activesearch"]
# Tests run in parallel, so a library's extra threads would only busy-wait.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
ENV = os.environ | ONE_THREAD | {"PATH": f"{BIN}:{os.environ['PATH']}"}


def read_doc(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def extract_code_samples(page, language):
    """Return the fenced code blocks of `language` in the Markdown text `page`."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page)
