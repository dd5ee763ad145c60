"""A virtual ONVIF camera that can reproduce the faults of real ones."""
