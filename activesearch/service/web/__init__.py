"""The daemon's web server and the operator's page. It accesses the daemon only through `backend.py`."""
