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


def select(condition: jax.Array, yes: T, no: T) -> T:
    """Return one of two pytrees of the same structure, by a traced condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
