"""A policy run live: ask, tell, save and resume."""
