"""The formats of saved results and agents."""
