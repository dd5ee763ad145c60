#!/usr/bin/env bash
# The export tools, in an environment of their own, and the two default models.
set -euo pipefail
tools=.ci/tools/export
PIP_QUIET=1 make --silent export-tools EXPORT=$tools
# The tests import these modules many times, so their bytecode is cached even under PYTHONDONTWRITEBYTECODE.
PYTHONDONTWRITEBYTECODE="" $tools/bin/python -c \
    "import torch.onnx; from transformers import DetrForObjectDetection, DetrImageProcessorPil"
.venv/bin/activesearch models --python $tools/bin/python
