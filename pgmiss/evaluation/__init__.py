"""Held-out evaluation: hiding observed cells, metrics, calibration and paired comparisons."""
