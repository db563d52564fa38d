"""Checks, random numbers, linear algebra and compilation. Nothing here knows about bandits."""
