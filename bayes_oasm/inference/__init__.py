"""Inference: from observations to a belief."""
