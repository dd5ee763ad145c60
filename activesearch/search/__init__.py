"""The papers' search algorithms and bounds, and Gaussian-process primitives, on NumPy arrays."""
