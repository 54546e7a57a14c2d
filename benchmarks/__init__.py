"""Measurements of streamdet. Run each as `python -m benchmarks.NAME`."""
