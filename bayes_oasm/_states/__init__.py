"""States: what the simulated world answers. A policy never sees these objects."""
