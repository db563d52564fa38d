"""Read and split traced code, and keep loops short."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.flatten_util import ravel_pytree

from bayes_oasm._base.kernel import kernel
from bayes_oasm._base.pytree import key_bits

T = TypeVar("T")
R = TypeVar("R")


def jit_is_disabled() -> bool:
    """Tell whether the user has asked for code to run in Python, on real numbers, to debug it."""
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def hoist(function: Callable[[T], R], example: T) -> Callable[[T], R]:
    """Do now all of `function` that does not depend on its argument, and return the rest.

    An index is called at each of the K picks, yet most of its work, such as a posterior draw,
    is the same for all of them. XLA does not move such work out of a loop on the CPU.
    """
    if jit_is_disabled():
        return function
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
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, outputs))

    return rest


@kernel
def repeat(
    step: Callable[[T], tuple[T, Any]], start: T, length: int, count: Array | None
) -> tuple[T, Any]:
    """Scan `length` steps, or only the first `count`, after which the outputs are zeros."""
    if count is None:
        return lax.scan(lambda carry, _: step(carry), start, length=length)
    if jit_is_disabled():
        end, outputs = repeat(step, start, int(count), None)
        padded = [(0, length - int(count))]
        return end, jax.tree.map(lambda x: jnp.pad(x, padded + [(0, 0)] * (x.ndim - 1)), outputs)
    row, unpack = ravel_pytree(jax.tree.map(jnp.zeros_like, jax.eval_shape(step, start)[1]))

    def advance(place: Array, carry: tuple[T, Array]) -> tuple[T, Array]:
        after, outputs = step(carry[0])  # stored as one row, which takes one operation
        return after, carry[1].at[place].set(ravel_pytree(outputs)[0])

    end, rows = lax.fori_loop(0, count, advance, (start, jnp.tile(row, (length, 1))))
    return end, jax.vmap(unpack)(rows)


def depends(function: Callable[[T], Any], example: T) -> bool:
    """Tell whether the value of `function` is computed from its argument."""
    return any(outputs_that_depend(function, example))


def outputs_that_depend(function: Callable[[T], Any], example: T) -> list[bool]:
    """Tell the same of each array that it returns."""
    whole = jax.make_jaxpr(function)(example).jaxpr
    varying = _split(whole)[2]
    return [isinstance(output, core.Var) and output in varying for output in whole.outvars]


def constants_of(node: Any) -> Iterator[np.ndarray]:
    """Yield the arrays that a jaxpr holds, at any depth."""
    if isinstance(node, tuple | list):
        for part in node:
            yield from constants_of(part)
    elif hasattr(node, "eqns"):
        values = [*getattr(node, "consts", ())]
        for equation in node.eqns:
            values += [atom.val for atom in equation.invars if hasattr(atom, "val")]
            yield from constants_of(list(equation.params.values()))
        yield from (np.asarray(key_bits(value)) for value in values)


def named_sizes(function: Callable[[T], Any], example: T, repeats: int) -> Counter[str]:
    """Count the numbers that `function` passes through each `checkpoint_name`.

    Those that depend on the argument count `repeats` times, and the others once.
    """
    once, always, _ = _split(jax.make_jaxpr(function)(example).jaxpr)
    return _named_sizes(once, 1) + _named_sizes(always, repeats)


def _named_sizes(equations: Any, repeats: int) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for equation in equations:
        if equation.primitive.name == "name":
            sizes[equation.params["name"]] += repeats * equation.outvars[0].aval.size
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                sizes += _named_sizes(inner.eqns, repeats * equation.params.get("length", 1))
    return sizes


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
