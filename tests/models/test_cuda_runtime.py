"""A CUDA provider that is listed but fails to load, as in onnxruntime-gpu without CUDA's libraries."""

import onnxruntime
import pytest

from activesearch.errors import InputError
from activesearch.models.runtime import Network
from tests.models.test_layouts import LAYOUTS, write_onnx_file

pytestmark = pytest.mark.filterwarnings("ignore:Specified provider 'CUDAExecutionProvider'")


@pytest.fixture
def preload_calls(monkeypatch):
    """Lists the provider in a build that lacks it, and records the calls to `preload_dlls`."""
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("onnxruntime-gpu is installed")
    calls = []
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload_dlls"))
    return calls


def test_cuda_runtime_raises_when_provider_fails_to_load(tmp_path, preload_calls):
    with pytest.raises(InputError, match="CUDA provider failed to load"):
        Network(write_onnx_file(tmp_path / "net.onnx", [LAYOUTS["yolov8"]]), "cuda")
    assert preload_calls == ["preload_dlls"]


def test_auto_runtime_falls_back_and_logs_the_cause(tmp_path, preload_calls, caplog):
    network = Network(write_onnx_file(tmp_path / "net.onnx", [LAYOUTS["yolov8"]]), "auto")
    assert network.runtime in ("openvino", "cpu")
    assert "CUDA provider failed to load" in caplog.text
