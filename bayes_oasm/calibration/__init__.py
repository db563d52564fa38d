"""Calibration: how often each interval holds the truth, and whether the posterior is right."""
