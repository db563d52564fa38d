"""Frequentist and Bayesian exploration for adaptive submodular maximisation."""

import importlib
from typing import TYPE_CHECKING, Any

from bayes_oasm._base.warnings import DataWarning, NumericalWarning
from bayes_oasm._version import __version__

if TYPE_CHECKING:
    from bayes_oasm import datasets
    from bayes_oasm._agent.agent import Agent
    from bayes_oasm._agent.episode import Episode
    from bayes_oasm._calibration.calibrate import calibrate
    from bayes_oasm._calibration.report import Calibration
    from bayes_oasm._checking.index import check_index
    from bayes_oasm._checking.objective import check_objective
    from bayes_oasm._checking.optimum import brute_force
    from bayes_oasm._compare import compare
    from bayes_oasm._features.adaptive import AdaptiveFeatures
    from bayes_oasm._features.transform import Interactions
    from bayes_oasm._inference.choices import NUTS, SVI, Counts, Laplace, Ridge
    from bayes_oasm._load import load
    from bayes_oasm._objectives.coverage import Coverage
    from bayes_oasm._objectives.custom import Objective
    from bayes_oasm._objectives.graded import FacilityLocation, ProbabilisticCoverage
    from bayes_oasm._objectives.top import TopK
    from bayes_oasm._policies import (
        OASM,
        BayesUCB,
        EpsilonGreedy,
        LinOASM,
        MixtureUCB,
        Policy,
        Thompson,
    )
    from bayes_oasm._problem import Problem
    from bayes_oasm._results.results import Results
    from bayes_oasm._states.kinds import LogisticStates, PopulationStates, PriorStates
    from bayes_oasm._sweep.findings import Sweep
    from bayes_oasm._sweep.sweep import sweep

__all__ = [
    "NUTS",
    "OASM",
    "SVI",
    "AdaptiveFeatures",
    "Agent",
    "BayesUCB",
    "Calibration",
    "Counts",
    "Coverage",
    "DataWarning",
    "Episode",
    "EpsilonGreedy",
    "FacilityLocation",
    "Interactions",
    "Laplace",
    "LinOASM",
    "LogisticStates",
    "MixtureUCB",
    "NumericalWarning",
    "Objective",
    "Policy",
    "PopulationStates",
    "PriorStates",
    "ProbabilisticCoverage",
    "Problem",
    "Results",
    "Ridge",
    "Sweep",
    "Thompson",
    "TopK",
    "__version__",
    "brute_force",
    "calibrate",
    "check_index",
    "check_objective",
    "compare",
    "datasets",
    "load",
    "sweep",
]

# Names are imported when first used, so that `bayes-oasm --help` does not wait for JAX.
_HOMES = {
    "_agent.agent": ("Agent",),
    "_agent.episode": ("Episode",),
    "_calibration.calibrate": ("calibrate",),
    "_calibration.report": ("Calibration",),
    "_checking.index": ("check_index",),
    "_checking.objective": ("check_objective",),
    "_checking.optimum": ("brute_force",),
    "_compare": ("compare",),
    "_features.adaptive": ("AdaptiveFeatures",),
    "_features.transform": ("Interactions",),
    "_inference.choices": ("NUTS", "SVI", "Counts", "Laplace", "Ridge"),
    "_load": ("load",),
    "_objectives.coverage": ("Coverage",),
    "_objectives.custom": ("Objective",),
    "_objectives.graded": ("FacilityLocation", "ProbabilisticCoverage"),
    "_objectives.top": ("TopK",),
    "_policies": (
        "OASM",
        "BayesUCB",
        "EpsilonGreedy",
        "LinOASM",
        "MixtureUCB",
        "Policy",
        "Thompson",
    ),
    "_problem": ("Problem",),
    "_results.results": ("Results",),
    "_states.kinds": ("LogisticStates", "PopulationStates", "PriorStates"),
    "_sweep.findings": ("Sweep",),
    "_sweep.sweep": ("sweep",),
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
