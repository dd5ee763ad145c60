"""Decides which request gets the camera next."""
