"""The benchmark's problems, by version. A released problem never changes."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from bayes_oasm import datasets
from bayes_oasm.datasets.grouped import Draws, grouped_problems, heading
from bayes_oasm.datasets.neighbours import PAPER_MISS
from bayes_oasm.objectives.coverage import Coverage
from bayes_oasm.objectives.graded import FacilityLocation
from bayes_oasm.problem import Problem
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.component import evolve
from bayes_oasm.states import LogisticStates, PriorStates

NEWEST = 2
_RATERS = "real users, whose answers depend on each other and follow no logistic model."


def suite(data: str | os.PathLike[str] | None = None, *, version: int = 1) -> dict[str, Problem]:
    """Return the benchmark's problems by name, each with one difficulty in its `description`.

    The standard horizon is 1,000 episodes. Policies play "contexts" with
    `transform=Interactions()`.

    Parameters
    ----------
    data : str or Path, optional
        A folder with one or more of ml-latest-small, movietweetings-100k, ml-1m, genki-szsl and
        email-eu-core in it. A problem of that name is added for each. Version 2 also takes the
        tables anxiety, birds, ecpe, groceries and house2005, there or in its folder `answers`.
    version : 1 or 2
        Version 2, which `benchmark` plays, adds problems of other designs to those of version 1.
        A released version's problems never change, and neither does this default.

    Raises
    ------
    ValueError
        If the folder holds none of those data sets, or one that cannot be read.
    """
    version = checks.integer("version", version, 1, NEWEST)
    problems = grouped_problems()
    for name, design in _DESIGNS.items() if version > 1 else ():
        problems[name] = _described(design.make(), name, 2, design.difficulty)
    return problems | ({} if data is None else _real_problems(data, version))


def _described(problem: Problem, name: str, version: int, difficulty: str) -> Problem:
    description = f"{heading(name, version, difficulty)}\n{problem.description}"
    return evolve(problem, _description=description)


# The generated problems of version 2. Each has features, chances and an objective of its own kind.


def _dense_features() -> Problem:
    draws, scales = Draws(2, 1), 1 / np.sqrt(np.arange(1, 16))
    places = draws.uniform(200, 15) * scales
    features = np.column_stack([np.ones(200), places])
    theta = np.append(-1.5, 3 * draws.uniform(15))
    nearest = np.argsort(cdist(places, places), axis=1, kind="stable")[:, :12]
    covers = (nearest[..., None] == np.arange(200)).any(axis=1)
    facts = "Generated: each of 200 items covers the 12 nearest. All runs have the same theta."
    objective = Coverage(covers, miss=PAPER_MISS)
    return Problem(features, objective, 5, LogisticStates(theta), description=facts)


def _prior_theta() -> Problem:
    draws = Draws(2, 2)
    tags = draws.order(160, 16) < 3
    covers = np.repeat(tags, 4, axis=1) & (draws.uniform(160, 64) < 0.5)
    facts = "Generated: each of 160 items has 3 of 16 tags. Each run draws its own theta."
    return Problem(1.0 * tags, Coverage(covers), 4, PriorStates(), description=facts)


def _facility_location() -> Problem:
    def nearness(points: Floats, others: Floats, width: float) -> Floats:
        return np.exp(-cdist(points, others, "sqeuclidean") / (2 * width**2))

    draws, steps = Draws(2, 3), np.linspace(-0.75, 0.75, 4)
    sites, clients = draws.uniform(120, 2), draws.uniform(40, 2)
    features = nearness(sites, np.array([(x, y) for x in steps for y in steps]), 0.3)
    objective = FacilityLocation(nearness(sites, clients, 0.4))
    facts = "Generated: 120 sites serve 40 clients in a square. Each run draws its own theta."
    return Problem(features, objective, 4, PriorStates(2.0), description=facts)


def _large_budget() -> Problem:
    draws = Draws(2, 4)
    sizes = np.rint(40 / np.sqrt(1 + draws.order(240) / 4))
    covers = draws.order(240, 128) < sizes[:, None]
    features = np.column_stack([np.ones(240), np.log(sizes / 8), np.sign(draws.uniform(240, 8))])
    theta = np.append([-1.0, -1.0], 0.75 * draws.uniform(8))
    facts = "Generated: 240 items cover 5 to 40 of 128 elements. All runs have the same theta."
    objective = Coverage(covers, miss=PAPER_MISS)
    return Problem(features, objective, 12, LogisticStates(theta), description=facts)


class _Design(NamedTuple):
    make: Callable[[], Problem]
    difficulty: str


_DESIGNS = {
    "dense-features": _Design(
        _dense_features, "dense features of falling size, as in an embedding. All of them matter."
    ),
    "prior-theta": _Design(
        _prior_theta, "theta is drawn from the default prior, so that model is exactly right."
    ),
    "facility-location": _Design(
        _facility_location, "facility location. A client is paid for by the nearest hit alone."
    ),
    "large-budget": _Design(
        _large_budget, "a large budget of 12 picks, and items that cover more are seldom hits."
    ),
}


# Real problems


class _DataSet(NamedTuple):
    load: Callable[[Path], Problem]
    difficulty: str
    since: int = 1  # the version
    endings: tuple[str, ...] = ("", ".zip", ".txt", ".txt.gz")


def _email(path: Path) -> Problem:
    """Load the edges, which SNAP publishes beside a file of departments."""
    if not path.is_dir():
        return datasets.graph(path)
    if (edges := next(_found([path], "email-eu-core.txt", ("", ".gz")), None)) is None:
        raise ValueError(f"{path} has no email-Eu-core.txt or email-Eu-core.txt.gz")
    return datasets.graph(edges)


_DATA_SETS = {
    # At the paper's radius its items would cover little but themselves.
    "ml-latest-small": _DataSet(partial(datasets.ratings, neighbours=15), _RATERS),
    "movietweetings-100k": _DataSet(datasets.ratings, _RATERS),
    "ml-1m": _DataSet(datasets.ratings, _RATERS),
    "genki-szsl": _DataSet(datasets.faces, "real faces, each of which fills adjacent regions."),
    "email-eu-core": _DataSet(
        _email, "a real network, in which those who reach most accept least. That is simulated."
    ),
} | dict.fromkeys(
    ("anxiety", "birds", "ecpe", "groceries", "house2005"),
    _DataSet(
        partial(datasets.tables, None),
        "real answers, with no features and no model between the people and the states.",
        since=2,
        endings=(".csv", ".csv.gz"),
    ),
)


def _real_problems(data: str | os.PathLike[str], version: int) -> dict[str, Problem]:
    """Return a problem for each data set in the folder, and require at least one."""
    if not isinstance(data, str | os.PathLike) or data == "":
        raise ValueError(f"data must be the path of a folder, or None, not {data!r}")
    if not (folder := Path(data).expanduser()).is_dir():
        raise ValueError(f"data must be a folder, and {folder} is not one")
    sets = {name: one for name, one in _DATA_SETS.items() if one.since <= version}
    folders, problems = [folder, *filter(Path.is_dir, _found([folder], "answers", ("",)))], {}
    for name, one in sets.items():
        if path := next(_found(folders, name, one.endings), None):
            problems[name] = _described(one.load(path), name, one.since, one.difficulty)
    if not problems:
        raise ValueError(
            f"{folder} holds none of the suite's data sets. Give the folder that has one or more "
            f"of {', '.join(sets)} in it, or no folder for the generated problems alone"
        )
    return problems


def _found(folders: list[Path], name: str, endings: tuple[str, ...]) -> Iterator[Path]:
    """Yield the entries with that name and each of those endings in turn, in any letter case."""
    for folder in folders:
        entries = {path.name.lower(): path for path in sorted(folder.iterdir())}
        yield from (entries[name + end] for end in endings if name + end in entries)
