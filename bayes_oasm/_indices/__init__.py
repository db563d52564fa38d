"""Indices: from a belief to one number per item, used in place of its chance."""
