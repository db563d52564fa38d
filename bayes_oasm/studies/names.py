"""Policies and problems by name and options, as the command line and study files give them.

The loaders are imported only when a problem is built, so that `--help` stays quick.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayes_oasm import variants
from bayes_oasm.features import AdaptiveFeatures, Interactions
from bayes_oasm.inference.counts import Counts
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.inference.ridge import Ridge
from bayes_oasm.inference.svi import SVI
from bayes_oasm.policies.baselines import OASM, EpsilonGreedy
from bayes_oasm.policies.bayesian import BayesUCB, HierarchicalThompson, MixtureUCB, Thompson
from bayes_oasm.policies.linoasm import LinOASM
from bayes_oasm.policies.policy import BasePolicy, Policy
from bayes_oasm.protocols import Inference, States
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.component import Component, constructor_settings, settings_of, with_settings
from bayes_oasm.runtime.tracing import UserFunction, name_of
from bayes_oasm.states import LogisticStates
from bayes_oasm.storage import Code
from bayes_oasm.studies.sources import Sources

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def is_function(value: Any) -> bool:
    """Tell whether this can be called, and is neither a class nor a part with settings."""
    return callable(value) and not isinstance(value, type | Component)


def makes_policy(value: Any, options: Collection[str]) -> bool:
    """Tell a function that returns a policy from an index, whose first arguments are no options."""
    if not is_function(value) or (parameters := _parameters(value)) is None:
        return False
    if any(one.kind is Parameter.VAR_POSITIONAL for one in parameters):
        return False
    first = [one for one in parameters if one.kind in _POSITIONAL][:2]
    if not first or any(one.name in options for one in first):
        return True
    if first[0].name == "belief" or first[-1].name == "step":
        return False
    # An index that ignores the step may give it the default None.
    required = [one.default is Parameter.empty for one in first]
    return not required[0] or not (required[-1] or first[-1].default is None)


def option_names(function: Any, options: Collection[str], passed: int) -> list[str]:
    """Return the keywords after the first `passed` arguments. With **keywords, it takes any."""
    parameters = _parameters(function) or []
    taken = [one.name for one in parameters if one.kind in _POSITIONAL][:passed]
    names = [one.name for one in parameters if one.kind in _NAMED]
    if any(one.kind is Parameter.VAR_KEYWORD for one in parameters):
        names += [name for name in options if name not in names]
    return [name for name in names if name not in taken]


def checked_index(index: Any) -> Any:
    """Return an index, unless it lacks the value of an option."""
    parameters = _parameters(index) or []
    needed = {one.name for one in parameters if one.default is Parameter.empty}
    if lacking := [name for name in option_names(index, (), 2) if name in needed]:
        raise ValueError(
            f"index must be a function of (belief, step), but {name_of(index)} needs "
            f"{lacking[0]!r} too. Give that option a value, or a default"
        )
    if len(parameters) == 1 and parameters[0].kind in _NAMED:
        raise ValueError(
            f"index must be a function of (belief, step), but it takes ({parameters[0].name}). If "
            f"{name_of(index)} returns a policy, give that option a value, or a default"
        )
    return index


def _parameters(function: Any) -> list[Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some callables have none
        return None


_POLICIES: dict[str, BasePolicy] = {
    "linoasm": LinOASM(),
    "linoasm-theory": LinOASM(),  # its rho is set with its norm_bound
    "ts-laplace": Thompson(Laplace()),
    "ts-nuts": Thompson(NUTS()),
    "ts-svi": Thompson(SVI()),
    "ts-hierarchical": HierarchicalThompson(),
    "ucb-laplace": BayesUCB(Laplace()),
    "ucb-nuts": BayesUCB(NUTS()),
    "ucb-svi": BayesUCB(SVI()),
    "oasm": OASM(),
    "epsilon-greedy": EpsilonGreedy(),
    "greedy": EpsilonGreedy(0.0),
    "mixture-ucb": MixtureUCB(),
}
_INFERENCES = {
    "laplace": Laplace,
    "nuts": NUTS,
    "svi": SVI,
    "hierarchical": Hierarchical,
    "ridge": Ridge,
    "counts": Counts,
}
_TRANSFORMS = {
    "adaptive": AdaptiveFeatures(),
    "scaled": AdaptiveFeatures(dependence=False),
    "interactions": Interactions(),
    "none": None,
}
VARIANTS = {f"variants.{name}": getattr(variants, name) for name in variants.__all__}
_WORDS = {"true": True, "false": False, "none": None}


def split(spec: str) -> tuple[str, dict[str, Any]]:
    """Return the name and the options of `NAME:option=value,option=value`."""
    name, _, text = spec.partition(":")
    built_in = name in _POLICIES or name in VARIANTS or name in _INFERENCES
    if not built_in and (own := re.fullmatch(r"(.+?\.py:\w+)(?::(.*))?", spec)):
        name, text = own.groups()
    options: dict[str, Any] = {}
    for part in re.split(r"[,:](?=\s*[\w-]+\s*=)", text) if text else ():
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not value or key.replace("-", "_") in options:
            raise ValueError(
                f"{spec!r}: write each option once, as in linoasm:rho=0.5,regularization=2"
            )
        options[key.replace("-", "_")] = value_in(value)
    return name, options


class Base(NamedTuple):
    """What a name stands for, with the options that functions take, and its inference."""

    policy: BasePolicy
    rest: dict[str, Any]  # the options that are left for its parts
    names: list[str]  # of all options that it takes
    arguments: dict[str, Any]  # the options that went to a user's functions


def policy_named(
    name: str,
    options: Mapping[str, Any],
    shared: Mapping[str, Any] | None = None,
    load: Callable[[str], Any] | None = None,
) -> BasePolicy:
    """Return a built-in policy, a variant, or that of `file.py:name`, with these options.

    A file may name a policy, an index, which gets `Laplace`, an inference for `Thompson`, or a
    function that returns one of these. Each of the `shared` options applies if the policy takes it
    and has no value of its own.
    """
    load = load or Sources.from_folder(Path()).load
    return configured(name, base_named(name, options, load), shared or {}, load)


def base_named(name: str, options: Mapping[str, Any], load: Callable[[str], Any]) -> Base:
    """Return the policy before its parts get their options."""
    found, rest, names, arguments = _found(name, load), dict(options), [], {}
    if makes_policy(found, rest):
        names = option_names(found, rest, 0)
        given = {key: _resolved(key, rest.pop(key), load) for key in names if key in rest}
        if found not in VARIANTS.values():  # a variant's policy holds all that it was given
            arguments = given
        found = _instance(_called(name, found, given))
    # An index may need a keyword, so it joins the policy only once it has those.
    index = found if is_function(found) else None
    if isinstance(found, Inference):
        found = Thompson(found)
    if not isinstance(found, BasePolicy):
        found = Policy(Laplace(), found if index is None else lambda belief, _: belief.estimate())
    policy = found
    if "inference" in rest and "inference" in settings_of(policy):
        policy = with_settings(
            policy, inference=_resolved("inference", rest.pop("inference"), load)
        )
    own = [*option_owners(policy), *["inference"] * ("inference" in settings_of(policy))]
    if index is None and isinstance(policy, Policy) and is_function(policy.index):
        index = policy.index
    if index is not None:
        keys = [key for key in option_names(index, rest, 2) if key not in own]
        keywords = {key: _resolved(key, rest.pop(key), load) for key in keys if key in rest}
        own, arguments = own + keys, arguments | keywords
        if unknown := [key for key in rest if key not in own]:  # which may be why one is missing
            return Base(policy, {key: rest[key] for key in unknown}, names + own, arguments)
        bound = partial(UserFunction("index", index).function, **keywords) if keywords else index
        policy = with_settings(policy, index=checked_index(bound))
    policy = policy.starting_from(found.starting_log)
    return Base(policy, rest, list(dict.fromkeys(names + own)), arguments)


def configured(
    name: str, base: Base, shared: Mapping[str, Any], load: Callable[[str], Any]
) -> BasePolicy:
    """Return the policy with the rest of its options."""
    policy, options = base.policy, dict(base.rest)
    owners = option_owners(policy)
    for key, value in shared.items():
        if key in owners and getattr(owners[key], key, value) is None:
            options.setdefault(key, value)
    if unknown := [key for key in options if key not in owners]:
        known = ", ".join(base.names) or "none"
        raise ValueError(f"{name} has no option {unknown[0]!r}; it takes {known}")
    if name == "linoasm-theory":
        options.setdefault("rho", "theory")
    options = {key: _resolved(key, value, load) for key, value in options.items()}

    def changed(part: Component, **inner: Component) -> Any:
        return with_settings(
            part, **{k: x for k, x in options.items() if owners[k] is part}, **inner
        )

    try:
        policy = changed(policy, **{role: changed(part) for role, part in _parts(policy).items()})
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error
    return policy.starting_from(base.policy.starting_log)


def inference_named(name: str, options: Mapping[str, Any]) -> Any:
    """Return a built-in inference, or that of `file.py:name`, with these options."""
    load = Sources.from_folder(Path()).load
    if not isinstance(found := _inference(name, load), Inference):
        raise ValueError(f"it is no inference. For a NumPyro model, write nuts:model={name}")
    known = constructor_settings(type(found))
    if unknown := [key for key in options if key not in known]:
        raise ValueError(f"it has no option {unknown[0]!r}; it takes {', '.join(known) or 'none'}")
    return with_settings(found, **{key: _resolved(key, x, load) for key, x in options.items()})


def option_owners(policy: BasePolicy) -> dict[str, Component]:
    """Return the part that takes each option: the policy, or else its inference or its index."""
    owners: dict[str, Component] = {}
    for part in (policy, *_parts(policy).values()):
        for name in constructor_settings(type(part)):
            owners.setdefault(name, part)
    return {name: part for name, part in owners.items() if name not in ("inference", "index")}


def true_norm(states: States | None) -> float | None:
    """Return the norm of the true theta, which linoasm-theory takes as S, if there is one."""
    return float(np.sqrt((states.theta**2).sum())) if isinstance(states, LogisticStates) else None


def code_in(references: list[str], load: Callable[[str], Any]) -> Code:
    """Return the code that these `file.py:name` are, or that those policies hold, by name.

    A function that returns a policy is called, with any options that follow its name.
    """
    code: dict[str, list[Any]] = {}
    pending = []
    for name, options in map(split, references):
        pending.append(found := load(name))
        if makes_policy(found, options):
            with suppress(
                ValueError
            ):  # it may be a schedule or a model, whose keywords have defaults
                pending.append(base_named(name, options, load).policy)
    while pending:
        if isinstance(part := pending.pop(), Component):
            pending += settings_of(part).values()
        if callable(part) or isinstance(part, Component):
            code.setdefault(name_of(part), []).append(part)
    return code


def _parts(policy: BasePolicy) -> dict[str, Component]:
    settings = settings_of(policy)
    return {
        k: settings[k] for k in ("inference", "index") if isinstance(settings.get(k), Component)
    }


def _inference(given: Any, load: Callable[[str], Any]) -> Any:
    if isinstance(given, str) and ".py" not in given:
        return _INFERENCES[checks.choice("inference", given, _INFERENCES)]()
    return _instance(load(given) if isinstance(given, str) else given)


def _instance(found: Any) -> Any:
    """Return an object of a user's class with its default settings, or anything else as it is."""
    if not (isinstance(found, type) and issubclass(found, Component)):
        return found
    try:
        return found()
    except TypeError as error:
        raise ValueError(f"{found.__name__} cannot be made with its defaults: {error}") from error


def _found(name: str, load: Callable[[str], Any]) -> Any:
    if name in _POLICIES:
        return _POLICIES[name]
    if ".py:" not in name and name.startswith("variants."):
        return VARIANTS[checks.choice("policy", name, VARIANTS)]
    if ".py" not in name:
        raise ValueError(
            f"invalid choice of policy: {name!r}; choose from {', '.join(_POLICIES)}, "
            "variants.NAME or file.py:name"
        )
    return _instance(load(name))


def _called(name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if function in VARIANTS.values():
        try:
            return function(**arguments)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    call = UserFunction("function", partial(function, **arguments))
    if not (isinstance(made := call(), BasePolicy | Inference) or callable(made)):
        raise call.error(f"must return a policy, an index or an inference, not {made!r}")
    return made


def value_in(text: str) -> Any:
    """Return the number or the word that an option's text stands for."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def _resolved(key: str, value: Any, load: Callable[[str], Any]) -> Any:
    if key == "inference":
        return _inference(value, load)
    if isinstance(value, str) and (".py" in value or key == "model"):
        return load(value)
    if isinstance(value, str) and key == "transform":
        return _TRANSFORMS[checks.choice("transform", value, _TRANSFORMS)]
    return value


if TYPE_CHECKING:
    from bayes_oasm.problem import Problem

# What each source takes besides its own file. None is the generated problem.
_READING = ("budget", "columns", "encoding")
_NEARNESS = ("radius", "neighbours", "titles")
_TAKES: dict[str | None, tuple[str, ...]] = {
    None: ("budget", "items"),
    "ratings": (*_READING, *_NEARNESS, "decimal", "items", "rank", "threshold", "penalty"),
    "faces": (*_READING, "decimal", "unit"),
    "graph": (*_READING, "states", "undirected", "miss"),
    "features": (
        *_READING,
        *_NEARNESS,
        "decimal",
        "states",
        "covers",
        "miss",
        "ignore",
        "standardize",
    ),
    "clicks": (*_READING, *_NEARNESS, "items", "rank", "min_clicks"),
}
_SOURCES = tuple(source for source in _TAKES if source)
FILES = (*_SOURCES, "states", "covers")
OPTIONS = tuple(dict.fromkeys([*FILES, *(name for names in _TAKES.values() for name in names)]))


def from_options(options: Mapping[str, Any], folder: Path = Path()) -> "Problem":
    """Return the problem for options named like the flags, such as a TOML table.

    `--no-titles` is `titles = false`. Relative paths start from `folder`.
    """
    resolved = dict(options)
    for name, value in options.items():
        if name not in OPTIONS:
            raise ValueError(f"a problem has no option {name!r}; choose from {', '.join(OPTIONS)}")
        if name in FILES and value is not None:
            if not isinstance(value, str | PathLike):
                raise ValueError(f"{name!r} must be the path of a file, not {value!r}")
            resolved[name] = folder / Path(value).expanduser()
    return build_problem(resolved, repr)


def build_problem(options: Mapping[str, Any], spelt: Callable[[str], str]) -> "Problem":
    """Return the problem. `spelt` gives an option's name as the user wrote it, for messages."""
    from bayes_oasm import datasets

    given = given_options(options, spelt)
    source = source_of(given, spelt)
    if source is None:
        return datasets.synthetic(**given)
    if source == "features" and "states" not in given:
        raise ValueError(f"{spelt('features')} needs {spelt('states')}, a table of users by items")
    path = given.pop(source)
    return getattr(datasets, "tables" if source == "features" else source)(path, **given)


def given_options(options: Mapping[str, Any], spelt: Callable[[str], str]) -> dict[str, Any]:
    """Return the options that are set. Columns written as "user=uid,item=2" become a dict."""
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(written := given.get("columns"), str | list):
        given["columns"] = {}
        text = written if isinstance(written, str) else ",".join(map(str, written))
        for pair in re.split(r",(?=\s*\w+\s*=)", text):
            role, _, column = map(str.strip, pair.partition("="))
            if not column or role in given["columns"]:
                form = "takes each role once, as in user=uid,item=sku"
                raise ValueError(f"{spelt('columns')} {form}, not {text!r}")
            given["columns"][role] = int(column) if column.isdecimal() else column
    return given


def source_of(given: Mapping[str, Any], spelt: Callable[[str], str]) -> str | None:
    """Return the one source that the options name, if all the others apply to it."""
    sources = [name for name in _SOURCES if name in given]
    if len(sources) > 1:
        raise ValueError(f"{' and '.join(map(spelt, sources))} each choose the problem; give one")
    source = sources[0] if sources else None
    for name in given:
        if name != source and name not in _TAKES[source]:
            takers = [other for other, names in _TAKES.items() if name in names]
            fitting = " or ".join(spelt(one) if one else "a generated problem" for one in takers)
            instead = f", not with {spelt(source)}" if source else ""
            raise ValueError(f"{spelt(name)} applies only with {fitting}{instead}")
    if len(rivals := [name for name in ("radius", "neighbours", "covers") if name in given]) > 1:
        raise ValueError(f"{spelt(rivals[0])} does not apply with {spelt(rivals[1])}; give one")
    return source
