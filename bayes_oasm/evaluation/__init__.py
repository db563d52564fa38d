"""Estimate a frozen agent's return from a log of another policy."""
