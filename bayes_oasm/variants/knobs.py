"""What the variants share: a default grid, and the knob that most of them have."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, Protocol, TypeVar, cast

import bayes_oasm as bo
from bayes_oasm.runtime import checks

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Variant(Protocol[P, T_co]):
    """A function that returns a policy, with the values of its knobs that are worth trying."""

    __name__: str
    grid: dict[str, list[float]]

    def __call__(self, *values: P.args, **knobs: P.kwargs) -> T_co: ...


def with_grid(**grid: list[float]) -> Callable[[Callable[P, T]], Variant[P, T]]:
    """Give a function its default grid."""

    def attach(function: Callable[P, T]) -> Variant[P, T]:
        variant = cast(Variant[P, T], function)
        variant.grid = grid
        return variant

    return attach


@dataclass(frozen=True)
class ScaledIndex(bo.Index):
    """An index that explores more with a larger `scale`."""

    scale: float

    def __post_init__(self) -> None:
        self._set(scale=checks.number("scale", self.scale, 0))
