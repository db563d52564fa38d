"""Policies and problems from names and options, for the command line and for sweeps."""
