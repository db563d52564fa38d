"""A model fitted to a history of answers: its draws, its checks and its rivals."""
