"""Policies. Each pairs an inference with an index."""
