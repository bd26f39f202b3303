"""Calibration: from the scores of held-out strangers to a decision."""
