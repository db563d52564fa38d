"""Moved to `inspection`."""

from bayes_oasm.policies.inspection import explanation, explanation_table

__all__ = ["explanation", "explanation_table"]
