"""What a name and its options stand for: `linoasm:rho=0.5`, or a table in a study."""

import difflib
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any, NamedTuple, TypeGuard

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
from bayes_oasm.problem import Problem
from bayes_oasm.protocols import Inference
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.component import Component, constructor_settings, settings_of, with_settings
from bayes_oasm.runtime.tracing import UserFunction, name_of
from bayes_oasm.states import LogisticStates
from bayes_oasm.storage import Code, code_in
from bayes_oasm.studies.sources import Sources

_POLICIES: dict[str, BasePolicy] = {
    "linoasm": LinOASM(),
    "linoasm-theory": LinOASM(),  # `resolve` sets its rho together with its norm_bound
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
BOUNDED = ("linoasm-theory", "mixture-ucb")  # the policies that rest on a bound on theta's norm
CONTEXTUAL = "contextual"  # as a transform: `Interactions`, if the problem has contexts
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class Resolved(NamedTuple):
    """A policy, and what went into it that its settings do not show."""

    policy: BasePolicy
    arguments: dict[str, object]  # the options that went to a user's functions
    note: str  # for the user, if a setting was taken from the problem


def resolve(
    given: object,
    options: Mapping[str, object],
    problem: Problem | None = None,
    *,
    sources: Sources | None = None,
    shared: Mapping[str, object] | None = None,
    norm_bound: float | None = None,
) -> Resolved:
    """Return the policy that a name or an object stands for, with these options.

    An option goes to the first that takes it: a function that returns the policy, the policy, its
    inference, its index.

    Parameters
    ----------
    given : a built-in name, "variants.NAME", "file.py:name", or what such a file may define
        That is a policy, an index, which gets `Laplace`, an inference for `Thompson`, or a
        function that returns one of these.
    problem : Problem, optional
        Where it will run. It decides a contextual transform, and may have a true theta.
    sources : Sources, optional
        Runs users' files, each once. The default reads from the current folder.
    shared : dict, optional
        Options for several policies. Each applies if this one takes it and has no value for it.
    norm_bound : float, optional
        The default of that option for the `BOUNDED` policies.
    """
    sources = sources or Sources()
    name = given if isinstance(given, str) else name_of(given)
    found, note = _found(given, sources), ""
    if given in BOUNDED and norm_bound is not None:
        options = {"norm_bound": norm_bound, **options}
    if given == "linoasm-theory":
        options = {"rho": "theory", **options}
        if "norm_bound" not in options:
            options["norm_bound"] = norm = _true_norm(problem)
            note = f"{name} uses the true norm of theta, S = {norm:g}"
    unclaimed = _Options(options, sources, problem)

    arguments: dict[str, object] = {}
    if _makes_policy(found, options):
        keywords = unclaimed.take(_option_names(found, options, 0))
        if found not in VARIANTS.values():  # a variant's policy holds all that it was given
            arguments = keywords
        found = _called(name, found, keywords)
    policy, index = _policy_and_index(found)
    log = policy.starting_log
    if "inference" in settings_of(policy):  # first, since it decides which options there are
        policy = with_settings(policy, **unclaimed.take(["inference"]))

    owners = option_owners(policy)
    for key, value in (shared or {}).items():
        if key in owners and getattr(owners[key], key, value) is None:
            unclaimed.left.setdefault(key, value)
    settings = unclaimed.take(owners)
    if index is not None and (keywords := unclaimed.take(_option_names(index, unclaimed.left, 2))):
        index = partial(UserFunction("index", index).function, **keywords)
        arguments |= keywords
    unclaimed.require_none_left(name)
    try:
        policy = _with_options(policy, settings, index)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error
    return Resolved(policy.starting_from(log), arguments, note)


def inference_named(name: str, options: Mapping[str, object]) -> Inference:
    """Return a built-in inference, or that of `file.py:name`, with these options."""
    sources = Sources()
    if not isinstance(found := _inference(name, sources), Inference):
        raise ValueError(f"it is no inference. For a NumPyro model, write nuts:model={name}")
    unclaimed = _Options(options, sources, None)
    settings = unclaimed.take(constructor_settings(type(found)))
    unclaimed.require_none_left("it")
    return with_settings(found, **settings)


def code_named(references: Iterable[str]) -> Code:
    """Return the code that these `file.py:name` are, or that those policies hold, by name.

    A function that returns a policy is called, with any options that follow its name.
    """
    sources, pending = Sources(), []
    for name, options in map(split, references):
        pending.append(found := sources.load(name))
        if _makes_policy(found, options):
            # It may also be a schedule or a model, whose keywords have defaults.
            with suppress(ValueError):
                pending.append(resolve(name, options, sources=sources).policy)
    return code_in(pending)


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


def value_in(text: str) -> float | str | None:
    """Return the number or the word that an option's text stands for."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def option_owners(policy: BasePolicy) -> dict[str, Component]:
    """Return the part that takes each option: the policy, or else its inference or its index."""
    owners: dict[str, Component] = {}
    for part in (policy, *_parts(policy).values()):
        for name in constructor_settings(type(part)):
            owners.setdefault(name, part)
    return {name: part for name, part in owners.items() if name not in ("inference", "index")}


def require_known(owner: str, options: Iterable[str], known: Collection[str]) -> None:
    """Refuse an option that is not one of the known ones, and suggest the nearest."""
    for key in options:
        if key not in known:
            near = difflib.get_close_matches(key.lower(), known, 1)
            guess = f". Did you mean {near[0]!r}?" if near else ""
            takes = ", ".join(known) or "none"
            raise ValueError(f"{owner} has no option {key!r}; it takes {takes}{guess}")


class _Options:
    """Options that the parts of a policy take in turn."""

    def __init__(
        self, options: Mapping[str, object], sources: Sources, problem: Problem | None
    ) -> None:
        self.left = dict(options)
        self._known: list[str] = []
        self._sources = sources
        self._has_contexts = problem is not None and problem.contexts is not None

    def take(self, names: Collection[str]) -> dict[str, object]:
        """Remove the options with these names, and return what their values stand for."""
        self._known += [name for name in names if name not in self._known]
        return {key: self._meaning(key, self.left.pop(key)) for key in names if key in self.left}

    def require_none_left(self, owner: str) -> None:
        require_known(owner, self.left, self._known)

    def _meaning(self, key: str, value: object) -> object:
        if key == "inference":
            return _inference(value, self._sources)
        if not isinstance(value, str):
            return value
        if ".py" in value or key == "model":
            try:
                return self._sources.load(value)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from error
        if key != "transform":
            return value
        if value == CONTEXTUAL:
            return Interactions() if self._has_contexts else None
        return _TRANSFORMS[checks.choice("transform", value, _TRANSFORMS)]


def _found(given: object, sources: Sources) -> object:
    """Return what a policy's name stands for, or the object that was given in its place."""
    if not isinstance(given, str):
        usable = isinstance(given, BasePolicy | Inference) or callable(given)
        if isinstance(given, type) or not usable:
            raise ValueError(
                f"a policy must be a name, an index, or such as bo.Thompson(), not {given!r}"
            )
        return given
    if given in _POLICIES:
        return _POLICIES[given]
    if ".py:" not in given and given.startswith("variants."):
        return VARIANTS[checks.choice("policy", given, VARIANTS)]
    if ".py" not in given:
        raise ValueError(
            f"invalid choice of policy: {given!r}; choose from {', '.join(_POLICIES)}, "
            "variants.NAME or file.py:name"
        )
    return _instance(sources.load(given))


def _inference(given: object, sources: Sources) -> object:
    if isinstance(given, str) and ".py" not in given:
        return _INFERENCES[checks.choice("inference", given, _INFERENCES)]()
    return _instance(sources.load(given) if isinstance(given, str) else given)


def _instance(found: object) -> object:
    """Return an object of a user's class with its default settings, or anything else as it is."""
    if not (isinstance(found, type) and issubclass(found, Component)):
        return found
    try:
        return found()
    except TypeError as error:
        raise ValueError(f"{found.__name__} cannot be made with its defaults: {error}") from error


def _called(name: str, function: Callable[..., object], keywords: Mapping[str, object]) -> object:
    """Return what a variant's or a user's function makes."""
    if function in VARIANTS.values():
        try:
            return function(**keywords)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    call = UserFunction("function", partial(function, **keywords))
    if not (isinstance(made := call(), BasePolicy | Inference) or callable(made)):
        raise call.error(f"must return a policy, an index or an inference, not {made!r}")
    return _instance(made)


def _policy_and_index(found: Any) -> tuple[BasePolicy, Callable[..., object] | None]:
    """Return the policy for whatever a user named, and its index if that is a plain function."""
    if isinstance(found, Inference):
        return Thompson(found), None
    if _is_function(found):
        # It may need a keyword, so it joins the policy only once it has those.
        return Policy(Laplace(), lambda belief, _: belief.estimate()), found
    policy = found if isinstance(found, BasePolicy) else Policy(Laplace(), found)
    if isinstance(policy, Policy) and _is_function(policy.index):
        return policy, policy.index
    return policy, None


def _with_options(
    policy: BasePolicy, settings: Mapping[str, object], index: Callable[..., object] | None
) -> BasePolicy:
    """Return the policy with each setting in the part that takes it, and with that index."""
    owners = option_owners(policy)

    def own(part: Component) -> dict[str, object]:
        return {key: value for key, value in settings.items() if owners[key] is part}

    changed = own(policy)
    for role, part in _parts(policy).items():
        changed[role] = with_settings(part, **own(part))
    if index is not None:
        changed["index"] = _checked_index(index)
    return with_settings(policy, **changed)


def _parts(policy: BasePolicy) -> dict[str, Component]:
    settings = settings_of(policy)
    roles = [role for role in ("inference", "index") if isinstance(settings.get(role), Component)]
    return {role: settings[role] for role in roles}


def _true_norm(problem: Problem | None) -> float:
    if problem is None or not isinstance(problem.states, LogisticStates):
        raise ValueError(
            "linoasm-theory needs --norm-bound S, or the option norm_bound, on real data: Equation "
            "21 depends on a bound on the norm of theta, and there is no true theta to take it from"
        )
    return float(np.sqrt((problem.states.theta**2).sum()))


# What a user's function is, as far as its signature tells


def _is_function(value: object) -> TypeGuard[Callable[..., object]]:
    """Tell whether this can be called, and is neither a class nor a part with settings."""
    return callable(value) and not isinstance(value, type | Component)


def _makes_policy(value: object, options: Collection[str]) -> TypeGuard[Callable[..., object]]:
    """Tell a function that returns a policy from an index, whose first arguments are no options."""
    if not _is_function(value) or (parameters := _parameters(value)) is None:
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


def _option_names(
    function: Callable[..., object], options: Collection[str], passed: int
) -> list[str]:
    """Return the keywords after the first `passed` arguments. With **keywords, it takes any."""
    parameters = _parameters(function) or []
    taken = [one.name for one in parameters if one.kind in _POSITIONAL][:passed]
    names = [one.name for one in parameters if one.kind in _NAMED]
    if any(one.kind is Parameter.VAR_KEYWORD for one in parameters):
        names += [name for name in options if name not in names]
    return [name for name in names if name not in taken]


def _checked_index(index: Callable[..., object]) -> Callable[..., object]:
    """Return an index, unless it lacks the value of an option."""
    parameters = _parameters(index) or []
    needed = {one.name for one in parameters if one.default is Parameter.empty}
    if lacking := [name for name in _option_names(index, (), 2) if name in needed]:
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


def _parameters(function: Callable[..., object]) -> list[Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some callables have none
        return None
