"""Immutable records that pass through compiled code."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field whose value is part of the compiled code, such as a size."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose fields are arguments of compiled code, not constants."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def widened(tree: T) -> T:
    """Return the leaves as arrays, with all floats of one type and all integers of another."""

    def widen(leaf: Any) -> jax.Array:
        array = jnp.asarray(leaf)
        kinds = {jnp.floating: float, jnp.signedinteger: int}
        wide = [wide for kind, wide in kinds.items() if jnp.issubdtype(array.dtype, kind)]
        return array.astype(wide[0]) if wide else array

    return jax.tree.map(widen, tree)


def cast_like(tree: T, example: T) -> T:
    """Return the leaves with the example's types, as a compiled loop needs of what it carries."""
    return jax.tree.map(
        lambda new, old: new if is_key(old) else jnp.asarray(new, old.dtype), tree, example
    )


def is_key(leaf: Any) -> bool:
    """Tell whether an array holds random keys."""
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def key_bits(leaf: Any) -> Any:
    """Return an array as it is, or a key's bits, which NumPy can hold."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def with_key_type(bits: Any, example: Any) -> Any:
    """Undo `key_bits`, for an array that is like the example."""
    if not is_key(example):
        return bits
    return jax.random.wrap_key_data(jnp.asarray(bits), impl=jax.random.key_impl(example))


def select(condition: jax.Array, yes: T, no: T) -> T:
    """Return one of two pytrees of the same structure, by a traced condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
