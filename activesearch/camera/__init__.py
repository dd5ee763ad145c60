"""PTZ control: the camera and device protocols, settling, registration and calibration."""
