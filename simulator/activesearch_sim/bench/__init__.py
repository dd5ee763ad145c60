"""The search benchmark: the camera time needed to detect the targets in labelled images."""
