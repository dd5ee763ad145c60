"""Records and scores simulated runs."""
