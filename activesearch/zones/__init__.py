"""Zones, privacy masks and their storage."""
