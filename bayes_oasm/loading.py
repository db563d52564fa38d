"""Open a file of results, an agent or a fit, and hand users' code back to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import xarray as xr

from bayes_oasm import storage
from bayes_oasm.live.agent import Agent, agent_from_state
from bayes_oasm.live.saving import read_agent
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.objectives.custom import code_of, objective_of
from bayes_oasm.policies.policy import BasePolicy, check_policy
from bayes_oasm.posterior.fitted import Fitted, restored
from bayes_oasm.posterior.saving import read_fit
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.system import PathLike, as_path
from bayes_oasm.runtime.tracing import name_of
from bayes_oasm.simulation.results import Results
from bayes_oasm.storage import (
    Code,
    describe,
    matches_saved,
    restore_policy,
    take_objective,
    unpack_results,
)


def load(path: PathLike, *, policies: object = None, objective: object = None) -> Any:
    """Read `Results`, an `Agent` or a `Fitted` saved by this or any earlier release.

    A file holds only the names of your functions and classes, and no code is run from it. Results
    and a fit's draws open without them. New draws need your inference, model or transform, and an
    agent all its parts.

    Parameters
    ----------
    path : str or Path
    policies : dict from name to policy, or for an agent its one policy, optional
        Policies with your code in them, with the settings that they were saved with. For a fit, its
        inference, model or transform, or a list of them.
    objective : optional
        Your own objective.
    """
    return load_with(path, {}, policies, objective)


def load_with(path: PathLike, code: Code, policies: object = None, objective: object = None) -> Any:
    """Load, with this code in place of the policies' parts of the same names."""
    kind, dataset = storage.read(path := as_path(path))
    restore = {"results": _results, "agent": _agent, "fit": _fit}[kind]
    return restore(path, dataset, code, policies, objective)


@float64()
def _fit(path: Path, dataset: xr.Dataset, code: Code, parts: object, objective: object) -> Fitted:
    given = [] if parts is None else checks.one_or_more("policies", parts)
    given = list(parts.values()) if isinstance(parts, Mapping) else given
    return restored(read_fit(path, dataset, {**code, **storage.code_in(given)}))


def _agent(
    path: Path, dataset: xr.Dataset, code: Code, policies: object, objective: object
) -> Agent:
    if isinstance(policies, Mapping) and len(policies) == 1:
        (policies,) = policies.values()
    with storage.unpacking(path):
        about, _ = storage.to_arrays(dataset)
        saved = about["policy"]
        dataset, own = take_objective(dataset)
        policy = restore_policy(saved, code)
    if policies is not None:
        policy = _policy("policies", saved, policies)
    return agent_from_state(read_agent(path, dataset, policy, _objective(own, objective)))


def _results(
    path: Path, dataset: xr.Dataset, code: Code, policies: object, objective: object
) -> Results:
    with storage.unpacking(path):
        data, settings, timings, own = unpack_results(dataset)
        names = data["policy"].values.tolist()
        restored = {name: restore_policy(settings["policies"][name], code) for name in names}
    if not isinstance(policies, Mapping | None):
        raise ValueError(f"policies must be a dict from names to policies, not {policies!r}")
    for name, given in (policies or {}).items():
        checks.choice("policies", name, restored)
        restored[name] = _policy(f"policies[{name!r}]", settings["policies"][name], given)
    return Results(data, settings, timings, _objective(own, objective), restored)


def _policy(name: str, saved: object, given: object) -> BasePolicy:
    """Return the user's policy, if it has the settings that were saved."""
    check_policy(name, given)
    policy = cast(BasePolicy, given).starting_from(None)  # the file has what its log taught
    if not matches_saved(saved, describe(policy)):
        raise ValueError(
            f"{name} is not the policy that was saved: it has {describe(policy)}, and the file "
            f"{saved}"
        )
    return policy


def _objective(saved: BaseObjective, given: object) -> BaseObjective:
    """Return the user's objective in place of its name. A built-in one is whole in the file."""
    if given is None or code_of(saved) is None:
        return saved
    objective = objective_of(given, saved.item_count or 0, None)
    if name_of(code_of(objective)) != name_of(code_of(saved)):
        raise ValueError(f"objective is {objective!r}, but the file was made with {saved!r}")
    return objective
