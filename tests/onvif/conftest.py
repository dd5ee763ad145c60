import shutil

import pytest

from tests.common import ROOT
from tests.onvif.rtsp_server import RtspServer


@pytest.fixture
def rtsp_server(tmp_path, require):
    program = shutil.which("mediamtx", path=ROOT / ".ci/tools/bin") or shutil.which("mediamtx")
    require(program, "mediamtx is not installed")
    return RtspServer(program, tmp_path)
