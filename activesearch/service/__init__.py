"""The daemon: configuration, event store, systemd integration, metrics, MQTT and the web page."""
