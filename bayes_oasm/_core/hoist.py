"""Move the work that a loop would repeat out of the loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend import core

T = TypeVar("T")


def hoist(function: Callable[[T], jax.Array], example: T) -> Callable[[T], jax.Array]:
    """Do now all of `function` that does not depend on its argument, and return the rest.

    An index is called at each of the K picks, yet most of its work, such as a posterior draw,
    is the same for all of them. XLA does not move such work out of a loop on the CPU.
    """
    traced = jax.make_jaxpr(function)(example)
    whole = traced.jaxpr
    varying = set(whole.invars)
    once: list[core.JaxprEqn] = []
    always: list[core.JaxprEqn] = []
    for equation in whole.eqns:
        if equation.effects or varying.intersection(_variables(equation.invars)):
            varying.update(equation.outvars)
            always.append(equation)
        else:
            once.append(equation)

    read = [atom for equation in always for atom in equation.invars] + list(whole.outvars)
    shared = [variable for variable in _variables(read) if variable not in varying]
    constants = list(whole.constvars)
    values = _run(whole, once, constants, shared, list(traced.consts))

    def rest(argument: T) -> jax.Array:
        inputs = [*shared, *whole.invars]
        return _run(whole, always, inputs, whole.outvars, values + jax.tree.leaves(argument))[0]

    return rest


def _variables(atoms: Any) -> list[core.Var]:
    return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, core.Var)))


def _run(whole: Any, equations: Any, inputs: Any, outputs: Any, values: list[Any]) -> list[Any]:
    part = core.Jaxpr(
        [], inputs, outputs, equations, debug_info=whole.debug_info.with_unknown_names()
    )
    return list(core.jaxpr_as_fun(core.ClosedJaxpr(part, []))(*values))
