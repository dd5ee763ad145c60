"""Runs an ONNX file, on the fastest runtime that is installed."""

import io
import logging
import math
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from activesearch.errors import ActiveSearchError, InputError
from activesearch.geometry import Array, Image

Runtime = Literal["auto", "cuda", "openvino", "cpu"]
_InferenceFunction = Callable[[Array, tuple[int, int] | None], list[Array]]
_CUDA_PROVIDER = "CUDAExecutionProvider"
_CPU_PROVIDER = "CPUExecutionProvider"

log = logging.getLogger(__name__)


class _CudaUnavailableError(InputError):
    """onnxruntime cannot run the network on a GPU."""


def to_input_tensor(image: Image, mean: tuple[float, ...], std: tuple[float, ...]) -> Array:
    """Convert a BGR image to a normalised 1 × 3 × height × width RGB batch."""
    planes = image.transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    planes -= np.array(mean, np.float32)[:, None, None] * 255
    planes /= np.array(std, np.float32)[:, None, None] * 255
    return planes[None]


class Network:
    """An ONNX network whose input is one image.

    `auto` is onnxruntime's CUDA provider if that loads, else OpenVINO if that is installed, else
    onnxruntime on the CPU. OMP_NUM_THREADS, if set, limits the threads of each.
    """

    def __init__(self, file: Path, runtime: Runtime = "auto") -> None:
        thread_limit = os.environ.get("OMP_NUM_THREADS", "")
        self._thread_count = int(thread_limit) if thread_limit.isdecimal() else 0  # 0 is the default.
        self.runtime = _choose_fastest_runtime() if runtime == "auto" else runtime
        self.fixed_size: tuple[int, int] | None = None
        """The input width and height, if they are fixed."""
        self.output_indices: dict[str, int] = {}
        """By name, the index of each output."""
        self.metadata: dict[str, str] = {}
        """The ONNX file's custom metadata."""
        try:
            self._run_inference = self._load_file(file)
        except _CudaUnavailableError as error:
            if runtime != "auto":
                raise
            self.runtime = _choose_cpu_runtime()
            log.warning("using the %s runtime: %s", self.runtime, error)
            self._run_inference = self._load_file(file)

    def __call__(self, input_tensor: Array, content_size: tuple[int, int] | None = None) -> list[Array]:
        """Return the outputs in order. The input is padding beyond `content_size` (width, height)."""
        return self._run_inference(input_tensor, content_size)

    def _load_file(self, file: Path) -> _InferenceFunction:
        try:
            return (
                self._load_with_openvino(file)
                if self.runtime == "openvino"
                else self._load_with_onnxruntime(file)
            )
        except ActiveSearchError:
            raise
        except Exception as error:  # The runtimes' errors have no common base class.
            raise InputError(f"cannot load {file}: {' '.join(str(error).split())[-200:]}") from error

    def _set_input_shapes(self, file: Path, shapes: dict[str, list[Any]]) -> None:
        """Validate and store the input `shapes`, in which a dynamic dimension is not an int."""
        image_input, *other_inputs = shapes
        if len(shapes[image_input]) != 4 or other_inputs not in ([], ["pixel_mask"]):
            raise InputError(f"{file} takes {', '.join(shapes)}, not one 1 × 3 × height × width image")
        height, width = shapes[image_input][2:]
        if isinstance(height, int) and isinstance(width, int):
            self.fixed_size = width, height
        self._input_shapes = shapes

    def _build_feed(self, input_tensor: Array, content_size: tuple[int, int] | None) -> dict[str, Array]:
        feed = {next(iter(self._input_shapes)): input_tensor}
        if declared_mask_shape := self._input_shapes.get("pixel_mask"):
            mask_shape = [
                declared if isinstance(declared, int) else actual
                for declared, actual in zip(declared_mask_shape, input_tensor[:, 0].shape, strict=True)
            ]
            height, width = input_tensor.shape[2:]
            content_width, content_height = content_size or (width, height)
            row_count = math.ceil(mask_shape[1] * content_height / height)
            column_count = math.ceil(mask_shape[2] * content_width / width)
            feed["pixel_mask"] = np.zeros(mask_shape, np.int64)
            feed["pixel_mask"][:, :row_count, :column_count] = 1
        return feed

    def _load_with_onnxruntime(self, file: Path) -> _InferenceFunction:
        ort = _import_onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._thread_count
        options.log_severity_level = 4  # Fatal only: errors are also raised as exceptions.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Do not busy-wait.
        if self.runtime == "cuda":
            session = _create_cuda_session(file, options)
        else:
            session = ort.InferenceSession(file, options, providers=[_CPU_PROVIDER], enable_fallback=False)
        self._set_input_shapes(file, {port.name: port.shape for port in session.get_inputs()})
        self.metadata = dict(session.get_modelmeta().custom_metadata_map)
        self.output_indices = {port.name: index for index, port in enumerate(session.get_outputs())}
        dtype = np.float16 if session.get_inputs()[0].type == "tensor(float16)" else np.float32
        return lambda input_tensor, content_size: list(
            session.run(None, self._build_feed(input_tensor.astype(dtype, copy=False), content_size))
        )

    def _load_with_openvino(self, file: Path) -> _InferenceFunction:
        if not find_spec("openvino"):
            raise InputError("the openvino runtime is not installed; run `pip install openvino`")
        # OpenVINO reports its own import to Intel unless this module is missing.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import openvino

        core = openvino.Core()
        model = core.read_model(file)
        self._set_input_shapes(
            file,
            {
                port.any_name: [axis.get_length() if axis.is_static else None for axis in port.partial_shape]
                for port in model.inputs
            },
        )
        if model.has_rt_info(["framework", "names"]):
            self.metadata = {"names": model.get_rt_info(["framework", "names"]).astype(str)}
        self.output_indices = {name: index for index, port in enumerate(model.outputs) for name in port.names}
        settings = {"INFERENCE_NUM_THREADS": self._thread_count, "ENABLE_CPU_PINNING": False}
        compiled = core.compile_model(model, "CPU", settings)
        return lambda input_tensor, content_size: list(
            compiled(self._build_feed(input_tensor, content_size)).to_tuple()
        )


def _import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def _create_cuda_session(file: Path, options: Any) -> Any:
    """Return a GPU session, or raise `_CudaUnavailableError` where onnxruntime would fall back to CPU."""
    ort = _import_onnxruntime()
    if _CUDA_PROVIDER not in ort.get_available_providers():
        raise _CudaUnavailableError(
            "the cuda runtime needs onnxruntime-gpu installed in place of onnxruntime"
        )
    ort.set_default_logger_severity(4)  # The error below names the cause, in one line.
    with redirect_stdout(io.StringIO()) as preload_output:  # It prints each library that fails to load.
        ort.preload_dlls()  # CUDA and cuDNN that pip installed are not on the library search path.
    try:
        session = ort.InferenceSession(
            file, options, providers=[_CUDA_PROVIDER, _CPU_PROVIDER], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors have no common base class
        cause = " ".join(str(error).split())[-300:]
        raise _CudaUnavailableError(f"cannot load {file} in the cuda runtime: {cause}") from error
    if _CUDA_PROVIDER not in session.get_providers():
        cause = preload_output.getvalue().partition("\n")[0] or "check the driver with `nvidia-smi`"
        raise _CudaUnavailableError(
            f"onnxruntime's CUDA provider failed to load ({cause}); "
            "`pip install 'onnxruntime-gpu[cuda,cudnn]'` installs its libraries"
        )
    return session


def _choose_fastest_runtime() -> Runtime:
    has_cuda_provider = _CUDA_PROVIDER in _import_onnxruntime().get_available_providers()
    return "cuda" if has_cuda_provider else _choose_cpu_runtime()


def _choose_cpu_runtime() -> Runtime:
    return "openvino" if find_spec("openvino") else "cpu"
