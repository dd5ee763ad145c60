"""Active visual search for small objects with a pan-tilt-zoom camera."""
