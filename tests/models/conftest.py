import os
from pathlib import Path

import pytest

from activesearch import models
from activesearch.models import hub
from tests.common import ROOT

EXPORT_PYTHON = ROOT / ".ci/tools/export/bin/python"


@pytest.fixture(scope="session")
def export_python(require):
    python = Path(os.environ.get("ACTIVESEARCH_EXPORT_PYTHON", EXPORT_PYTHON))
    require(python.exists(), "no environment with torch: run .ci/install/models.sh")
    hub.cap_timeouts()  # transformers, in that environment, requests files from the hub
    return python


@pytest.fixture(scope="session")
def prepared_models(require):
    for name in (models.DETR, models.DINOV2):
        require(models.is_prepared(name), f"{name} is not prepared: run `activesearch models`")
