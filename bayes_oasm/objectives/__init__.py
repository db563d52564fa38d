"""Objectives: the gain of every item in either state, given what the episode has seen."""
