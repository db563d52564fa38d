"""Policies against simulated users."""
