"""Search small cases for a breach of what the greedy policy's guarantee rests on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm._base import checks
from bayes_oasm._base.compile import call, float64
from bayes_oasm._objectives.base import BaseObjective
from bayes_oasm._objectives.custom import Objective, objective_of
from bayes_oasm._problem import Problem, objective_in
from bayes_oasm.protocols import ObjectiveSteps

_LONGEST = 8  # picks in a case
_MOST_GAINS = 2**24  # in all cases


@float64()
def check_objective(objective: Any, items: int | None = None, *, seed: int = 0) -> str:
    """Search random sequences of up to 8 picks for a fault in an objective.

    It looks for a negative gain, a gain that grows after another pick, a value that is not
    finite, and methods that disagree with each other. Passing is evidence, not proof.

    Parameters
    ----------
    objective : an objective, a value function or a Problem
    items : int, optional
        How many items the objective is for, if it does not know. The default is 8.
    seed : int

    Returns
    -------
    str
        What was searched.

    Raises
    ------
    ValueError
        With the shortest case found. Items are named by position.
    """
    if isinstance(objective, Problem):
        objective = objective_in(objective)
    elif callable(objective) and not hasattr(objective, "gains"):
        objective = Objective(objective)
    known = objective.item_count if isinstance(objective, BaseObjective) else None
    count = checks.integer("items", (known or 8) if items is None else items, 1)
    length, random = min(count, _LONGEST), np.random.default_rng(checks.seed(seed))
    cases = int(np.clip(_MOST_GAINS // (count * max(2 * length, count // 8)), 8, 2000))
    picks = np.array([random.choice(count, length, replace=False) for _ in range(cases)])
    states = random.random(picks.shape) < random.random((cases, 1))
    try:
        steps = objective_of(objective, count, None).steps
        values, gains, backwards = jax.device_get(call(_trajectories, steps, picks, states))
    except ValueError as error:
        if items is None and known is None:
            raise ValueError(
                f"{error}. It was tried on 8 items; give items= for another number"
            ) from error
        raise
    for size in range(length + 1):
        _Cases(picks, states, values, gains, size).check()
    if not np.allclose(backwards, values[:, -1], rtol=1e-6, atol=1e-6 * np.abs(values).max()):
        raise ValueError("the objective's value depends on the order of the picks")
    return (
        f"No breach of monotonicity or diminishing returns in {cases} random sequences of up to "
        f"{length} picks among {count} items."
    )


def walk(steps: ObjectiveSteps, items: Array, states: Array) -> Any:
    """Return the memories before the first pick and after each, stacked."""

    def pick(memory: Any, answer: Any) -> Any:
        return (steps.add(memory, *answer),) * 2

    start = steps.start()
    later = lax.scan(pick, start, (items, states))[1]
    return jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start, later)


def _trajectories(steps: ObjectiveSteps, picks: Array, states: Array) -> tuple[Array, Array, Array]:
    def one(case: Any) -> tuple[Array, Array, Array]:
        values, gains = lax.map(
            lambda memory: (steps.value(memory), jnp.stack(steps.gains(memory))),
            walk(steps, *case),
        )
        end = jax.tree.map(lambda x: x[-1], walk(steps, case[0][::-1], case[1][::-1]))
        return values, gains, steps.value(end)

    return lax.map(one, (picks, states))


class _Cases:
    """All cases, after their first `size` picks. Gains are (cases, picks, hit or miss, items)."""

    def __init__(self, picks: Any, states: Any, values: Any, gains: Any, size: int) -> None:
        self._picks, self._states, self._values, self._gains = picks, states, values, gains
        self._size, self._free = size, np.ones((len(picks), 1, gains.shape[-1]), bool)
        np.put_along_axis(self._free[:, 0], picks[:, :size], False, axis=1)
        # Loose enough for an objective that computes in single precision.
        self._slack = 1e-6 * np.abs(values[np.isfinite(values)]).max(initial=0)

    def check(self) -> None:
        size, values, now = self._size, self._values, self._gains[:, self._size]
        for (case,) in np.argwhere(~np.isfinite(values[:, size]))[:1]:
            raise ValueError(f"the objective is {values[case, size]} {self._after(case, size)}")
        for bad, fault in (
            (~np.isfinite(now), "is not finite"),
            (now < -self._slack, "is not monotone"),
        ):
            for case, side, item in np.argwhere(bad & self._free)[:1]:
                raise ValueError(
                    f"the objective {fault}: {_answer(item, not side)} adds "
                    f"{now[case, side, item]:.4g} {self._after(case, size)}"
                )
        if size:
            self._check_against(self._gains[:, size - 1], now)

    def _check_against(self, before: Any, now: Any) -> None:
        size, cases = self._size, np.arange(len(now))
        last, hit = self._picks[:, size - 1], self._states[:, size - 1]
        promised, added = before[cases, 1 - hit, last], np.diff(self._values)[:, size - 1]
        for (case,) in np.argwhere(np.abs(promised - added) > self._slack)[:1]:
            raise ValueError(
                f"the objective's gains and value disagree: {self._after(case, size - 1)}, "
                f"{_answer(last[case], hit[case])} should add {promised[case]:.4g}, but adds "
                f"{added[case]:.4g}"
            )
        for case, side, item in np.argwhere((now > before + self._slack) & self._free)[:1]:
            raise ValueError(
                f"the objective breaches diminishing returns, so it is not submodular: "
                f"{_answer(item, not side)} adds {before[case, side, item]:.4g} "
                f"{self._after(case, size - 1)}, but {now[case, side, item]:.4g} "
                f"{self._after(case, size)}"
            )

    def _after(self, case: int, size: int) -> str:
        answers = map(_answer, self._picks[case, :size], self._states[case, :size])
        return f"after {' and '.join(answers)}" if size else "with nothing picked"


def _answer(item: int, hit: bool) -> str:
    return f"a {'hit' if hit else 'miss'} on item {item}"
