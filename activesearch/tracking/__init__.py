"""Turns detections into tracks and their events."""
