"""Frequentist and Bayesian exploration for adaptive submodular maximisation."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when it is first used, so that
# `bayes-oasm --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
