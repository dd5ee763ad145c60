"""The capture, recognize and update loop, and its construction."""
