"""Automatic calibration of a camera from its own images."""
