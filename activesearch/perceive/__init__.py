"""Feature extraction, the target prior and change detection for wide frames."""
