"""Open a file of results or an agent, and hand users' code back to it."""

from collections.abc import Mapping
from typing import Any

from bayes_oasm._base import checks
from bayes_oasm._base.settings import agrees
from bayes_oasm._base.system import PathLike, as_path
from bayes_oasm._base.user_code import name_of
from bayes_oasm._objectives.base import BaseObjective
from bayes_oasm._objectives.custom import code_of, objective_of
from bayes_oasm._policies import BasePolicy, check_policy
from bayes_oasm._results import storage
from bayes_oasm._results.results import Results
from bayes_oasm._storage import netcdf


def load(path: PathLike, *, policies: Any = None, objective: Any = None) -> Any:
    """Read `Results` or an `Agent` saved by this or any earlier release.

    A file holds only the names of your functions, and no code is run from it. Results open
    without them. A refit needs your model or transform, and an agent all its parts.

    Parameters
    ----------
    path : str or Path
    policies : dict from name to policy, or for an agent its one policy, optional
        Policies with your code in them, with the settings that they were saved with.
    objective : optional
        Your own objective.
    """
    return load_with(path, {}, policies, objective)


def load_with(
    path: PathLike, code: Mapping[str, Any], policies: Any = None, objective: Any = None
) -> Any:
    """Load, with these functions in place of the policies' functions of the same names."""
    kind, dataset = netcdf.read(path := as_path(path))
    if kind == "agent":
        from bayes_oasm._agent import storage as agents

        with netcdf.unpacking(path):
            saved = agents.unpack(dataset, code)
        if isinstance(policies, Mapping) and len(policies) == 1:
            (policies,) = policies.values()
        policy = saved.policy
        if policies is not None:
            policy = _policy("policies", saved.about["policy"], policies)
        return agents.revive(path, saved, policy, _objective(saved.objective, objective))
    with netcdf.unpacking(path):
        contents = storage.unpack(dataset, code)
    if not isinstance(policies, Mapping | None):
        raise ValueError(f"policies must be a dict from names to policies, not {policies!r}")
    for name, given in (policies or {}).items():
        checks.choice("policies", name, contents.policies)
        own = contents.settings["policies"][name]
        contents.policies[name] = _policy(f"policies[{name!r}]", own, given)
    return Results(contents._replace(objective=_objective(contents.objective, objective)))


def _policy(name: str, saved: dict[str, Any], given: Any) -> BasePolicy:
    check_policy(name, given)
    if not agrees(saved, given._settings()):
        raise ValueError(
            f"{name} is not the policy that was saved: it has {given._settings()}, and the file "
            f"{saved}"
        )
    return given


def _objective(saved: BaseObjective, given: Any) -> BaseObjective:
    """Return the user's objective in place of its name. A built-in one is whole in the file."""
    if given is None or code_of(saved) is None:
        return saved
    objective = objective_of(given, saved._count or 0, None)
    if name_of(code_of(objective)) != name_of(code_of(saved)):
        raise ValueError(f"objective is {objective!r}, but the file was made with {saved!r}")
    return objective
