"""Trains the prior network: `python -m PACKAGE JOB.json`.

This package needs torch, onnx, safetensors and Pillow. It imports nothing of activesearch and runs on Python
3.12, so that the interpreter of another environment or machine can run a copy of it.
"""
