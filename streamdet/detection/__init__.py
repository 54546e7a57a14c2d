"""Per-key state and the Detector."""
