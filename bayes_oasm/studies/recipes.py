"""From a study's options to problems and policies."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bayes_oasm import datasets
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.problem import Problem
from bayes_oasm.runtime.tracing import UserFunction
from bayes_oasm.studies.names import resolve
from bayes_oasm.studies.problems import FILES, OPTIONS, build_problem
from bayes_oasm.studies.sources import Sources
from bayes_oasm.studies.study import Document, Variant, require_known

_GENERATED = tuple(inspect.signature(datasets.synthetic).parameters)


def check_policy_options(document: Document, variant: Variant, sources: Sources) -> BasePolicy:
    with errors_located(document, variant):
        return resolve(variant.entry.kind, variant.options, sources=sources, norm_bound=1.0).policy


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
                options[name] = path = document.folder / Path(value).expanduser()
                if not path.exists():
                    raise ValueError(f"cannot read {path}: there is no such file")
    return partial(build_problem, options, repr)


def _require_options(document: Document, variant: Variant, known: list[str]) -> None:
    for name in variant.options:
        with document.at(*variant.entry.place(name)):
            require_known(name, known, repr(variant.entry.name))
