"""Fits the prior and the kernel of a feature extractor to labelled images."""
