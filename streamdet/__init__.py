"""Anomaly detection for fleets of sensors."""
