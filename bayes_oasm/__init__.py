"""Frequentist and Bayesian exploration for adaptive submodular maximisation."""

import importlib
from typing import TYPE_CHECKING, Any

from bayes_oasm._version import __version__
from bayes_oasm._warnings import DataWarning, NumericalWarning

if TYPE_CHECKING:
    from bayes_oasm import datasets
    from bayes_oasm._calibration.calibrate import calibrate
    from bayes_oasm._calibration.report import Calibration
    from bayes_oasm._compare import compare
    from bayes_oasm._inference.choices import NUTS, Laplace
    from bayes_oasm._objectives.coverage import Coverage
    from bayes_oasm._policies import OASM, BayesUCB, EpsilonGreedy, LinOASM, MixtureUCB, Thompson
    from bayes_oasm._problem import Problem
    from bayes_oasm._results.results import Results, load
    from bayes_oasm._states.kinds import LogisticStates, PopulationStates, PriorStates

__all__ = [
    "NUTS",
    "OASM",
    "BayesUCB",
    "Calibration",
    "Coverage",
    "DataWarning",
    "EpsilonGreedy",
    "Laplace",
    "LinOASM",
    "LogisticStates",
    "MixtureUCB",
    "NumericalWarning",
    "PopulationStates",
    "PriorStates",
    "Problem",
    "Results",
    "Thompson",
    "__version__",
    "calibrate",
    "compare",
    "datasets",
    "load",
]

# Names are imported when first used, so that `bayes-oasm --help` does not wait for JAX.
_HOMES = {
    "_calibration.calibrate": ("calibrate",),
    "_calibration.report": ("Calibration",),
    "_compare": ("compare",),
    "_inference.choices": ("NUTS", "Laplace"),
    "_objectives.coverage": ("Coverage",),
    "_policies": ("OASM", "BayesUCB", "EpsilonGreedy", "LinOASM", "MixtureUCB", "Thompson"),
    "_problem": ("Problem",),
    "_results.results": ("Results", "load"),
    "_states.kinds": ("LogisticStates", "PopulationStates", "PriorStates"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "datasets":
            return importlib.import_module(f"{__name__}.datasets")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
