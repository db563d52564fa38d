"""Move the work that a loop would repeat out of the loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend import core

T = TypeVar("T")
R = TypeVar("R")


def hoist(function: Callable[[T], R], example: T) -> Callable[[T], R]:
    """Do now all of `function` that does not depend on its argument, and return the rest.

    An index is called at each of the K picks, yet most of its work, such as a posterior draw,
    is the same for all of them. XLA does not move such work out of a loop on the CPU.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    whole = traced.jaxpr
    once, always, varying = _split(whole)
    read = [atom for equation in always for atom in equation.invars] + list(whole.outvars)
    shared = [variable for variable in _variables(read) if variable not in varying]
    constants = list(whole.constvars)
    values = _run(whole, once, constants, shared, list(traced.consts))

    def rest(argument: T) -> R:
        inputs = [*shared, *whole.invars]
        outputs = _run(whole, always, inputs, whole.outvars, values + jax.tree.leaves(argument))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return rest


def depends(function: Callable[[T], Any], example: T) -> bool:
    """Tell whether the value of `function` is computed from its argument."""
    whole = jax.make_jaxpr(function)(example).jaxpr
    return bool(_split(whole)[2].intersection(_variables(whole.outvars)))


def _split(whole: Any) -> tuple[list[core.JaxprEqn], list[core.JaxprEqn], set[core.Var]]:
    """Return the equations that do not read the arguments, those that do, and what varies."""
    varying, once, always = set(whole.invars), [], []
    for equation in whole.eqns:
        if equation.effects or varying.intersection(_variables(equation.invars)):
            varying.update(equation.outvars)
            always.append(equation)
        else:
            once.append(equation)
    return once, always, varying


def _variables(atoms: Any) -> list[core.Var]:
    return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, core.Var)))


def _run(whole: Any, equations: Any, inputs: Any, outputs: Any, values: list[Any]) -> list[Any]:
    part = core.Jaxpr(
        [], inputs, outputs, equations, debug_info=whole.debug_info.with_unknown_names()
    )
    return list(core.jaxpr_as_fun(core.ClosedJaxpr(part, []))(*values))
