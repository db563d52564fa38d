"""From a study's options to problems and policies."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bayes_oasm import datasets
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.problem import Problem
from bayes_oasm.protocols import Inference
from bayes_oasm.runtime.tracing import UserFunction, name_of
from bayes_oasm.studies.names import (
    FILES,
    OPTIONS,
    Base,
    base_named,
    configured,
    from_options,
    true_norm,
)
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Document, Variant, require_known

_OBJECT = "object.py:policy"  # how `base_named` is asked for an object that is already at hand
CONTEXTUAL = "contextual"  # as a transform: `Interactions`, on those problems that have contexts
_GENERATED = tuple(inspect.signature(datasets.synthetic).parameters)


class Recipe(NamedTuple):
    """How to make a policy, here or on a worker."""

    kind: Any
    options: dict[str, Any]

    @classmethod
    def from_variant(cls, variant: Variant, problem: Problem | None) -> "Recipe":
        """Return the recipe on that problem, or without one a recipe that checks the options."""
        kind, options = variant.entry.kind, variant.options
        if kind == "linoasm-theory" and "norm_bound" not in options:
            options = options | {"norm_bound": 1.0 if problem is None else _norm_bound(problem)}
        if options.get("transform") == CONTEXTUAL:
            has_contexts = problem is not None and problem.contexts is not None
            options = options | {"transform": "interactions" if has_contexts else None}
        return cls(kind, options)

    def base(self, sources: Sources) -> Base:
        """Return the policy before its parts get their options."""
        with self._named(sources) as (name, load):
            return base_named(name, self.options, load)

    def make(self, sources: Sources, base: Base | None = None) -> BasePolicy:
        with self._named(sources) as (name, load):
            return configured(name, base or base_named(name, self.options, load), {}, load)

    @contextmanager
    def _named(self, sources: Sources) -> Iterator[tuple[str, Callable[[str], Any]]]:
        """Provide a name for the policy, and the function that loads it."""
        if isinstance(self.kind, str):
            yield self.kind, sources.load
            return
        if isinstance(self.kind, type) or not (
            isinstance(self.kind, BasePolicy | Inference) or callable(self.kind)
        ):
            raise ValueError(
                f"a policy must be a name, an index, or such as bo.Thompson(), not {self.kind!r}"
            )
        try:
            yield _OBJECT, lambda name: self.kind if name == _OBJECT else sources.load(name)
        except ValueError as error:
            raise ValueError(str(error).replace(_OBJECT, name_of(self.kind))) from error


def check_policy_options(document: Document, variant: Variant, sources: Sources) -> None:
    """Name the first mistake that shows without a problem."""
    recipe, entry = Recipe.from_variant(variant, None), variant.entry
    if isinstance(entry.kind, str) and ".py" in entry.kind:
        with document.at(*entry.place()):
            sources.load(entry.kind)
    for name, value in variant.options.items():
        if isinstance(value, str) and ".py" in value:
            with document.at(*entry.place(name)):
                sources.load(value)
    with errors_located(document, variant):
        _require_options(document, variant, (base := recipe.base(sources)).names)
        recipe.make(sources, base)


def problem_maker(document: Document, variant: Variant, sources: Sources) -> Callable[[], Problem]:
    """Check what is quick to check of a problem, and return the function that builds it."""
    kind, options = variant.entry.kind, variant.options
    if kind is None:
        return _built_in(document, variant)
    with document.at(*variant.entry.place()):
        if isinstance(kind, str) and ".py" not in kind:
            raise ValueError(
                f"{kind!r} is not of the form file.py:name. A table such as [problems.movies] with "
                'ratings = "ratings.csv" reads a data file'
            )
        found = sources.load(kind) if isinstance(kind, str) else kind
        if isinstance(found, Problem):
            _require_options(document, variant, [])
            return lambda: found
        if not callable(found):
            raise ValueError(
                f"problem must be a bo.Problem or a function that returns one, not {found!r}"
            )
        parameters = inspect.signature(found).parameters
        if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            _require_options(document, variant, list(parameters))
    function = UserFunction("function", partial(found, **options))

    def make() -> Problem:
        if not isinstance(problem := function(), Problem):
            raise function.error(f"must return a bo.Problem, not {type(problem).__name__}")
        return problem

    return make


@contextmanager
def errors_located(document: Document, variant: Variant, suffix: str = "") -> Iterator[None]:
    """Place a ValueError at the first option that it names, or else at the entry."""
    try:
        yield
    except ValueError as error:
        named = [word for word in re.findall(r"\w+", str(error)) if word in variant.options]
        with document.at(*variant.entry.place(named[0] if named else None)):
            if suffix:
                raise ValueError(f"{suffix}, {error}") from error
            raise


def _built_in(document: Document, variant: Variant) -> Callable[[], Problem]:
    _require_options(document, variant, [*dict.fromkeys([*OPTIONS, *_GENERATED])])
    options = {name: value for name, value in variant.options.items() if value is not None}
    if set(options) <= set(_GENERATED) and not isinstance(options.get("features"), str | Path):
        return partial(datasets.synthetic, **options)
    for name, value in options.items():
        with document.at(*variant.entry.place(name)):
            if name not in OPTIONS:
                raise ValueError(f"{name!r} applies only to a generated problem")
            if name in FILES and isinstance(value, str | Path):
                path = document.folder / Path(value).expanduser()
                if not path.exists():
                    raise ValueError(f"cannot read {path}: there is no such file")
    return partial(from_options, options, document.folder)


def _require_options(document: Document, variant: Variant, known: list[str]) -> None:
    for name in variant.options:
        with document.at(*variant.entry.place(name)):
            require_known(name, known, repr(variant.entry.name))


def _norm_bound(problem: Problem) -> float:
    if (norm := true_norm(problem.states)) is None:
        raise ValueError("linoasm-theory needs norm_bound, since there is no true theta")
    return norm
