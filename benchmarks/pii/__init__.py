"""Accuracy and speed of detection, beside Presidio: `python -m benchmarks.pii DATA_FOLDER`."""
