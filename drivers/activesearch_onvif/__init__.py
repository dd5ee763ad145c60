"""The ONVIF camera driver: discovery, PTZ control, and frames from RTSP or snapshots."""
