"""Policies against simulated users, and the results."""
