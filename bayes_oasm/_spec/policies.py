"""Policies by name and options, as the command line and study files give them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

from bayes_oasm._base import checks
from bayes_oasm._base.settings import Settings
from bayes_oasm._base.user_code import name_of
from bayes_oasm._features.adaptive import AdaptiveFeatures
from bayes_oasm._features.transform import Interactions
from bayes_oasm._inference.choices import NUTS, SVI, Counts, Laplace, Ridge
from bayes_oasm._policies import (
    OASM,
    BasePolicy,
    BayesUCB,
    EpsilonGreedy,
    LinOASM,
    MixtureUCB,
    Policy,
    Thompson,
)
from bayes_oasm._spec.source import load_name

_POLICIES: dict[str, BasePolicy] = {
    "linoasm": LinOASM(),
    "linoasm-theory": LinOASM(),  # its rho is set with its norm_bound
    "ts-laplace": Thompson(Laplace()),
    "ts-nuts": Thompson(NUTS()),
    "ts-svi": Thompson(SVI()),
    "ucb-laplace": BayesUCB(Laplace()),
    "ucb-nuts": BayesUCB(NUTS()),
    "ucb-svi": BayesUCB(SVI()),
    "oasm": OASM(),
    "epsilon-greedy": EpsilonGreedy(),
    "greedy": EpsilonGreedy(0.0),
    "mixture-ucb": MixtureUCB(),
}
_INFERENCES = {"laplace": Laplace, "nuts": NUTS, "svi": SVI, "ridge": Ridge, "counts": Counts}
_TRANSFORMS = {
    "adaptive": AdaptiveFeatures(),
    "scaled": AdaptiveFeatures(dependence=False),
    "interactions": Interactions(),
    "none": None,
}
_WORDS = {"true": True, "false": False, "none": None}


def split(spec: str) -> tuple[str, dict[str, Any]]:
    """Return the name and the options of `NAME:option=value,option=value`."""
    name, _, text = spec.partition(":")
    if name not in _POLICIES and (own := re.fullmatch(r"(.+?\.py:\w+)(?::(.*))?", spec)):
        name, text = own.groups()
    options: dict[str, Any] = {}
    for part in re.split(r"[,:](?=\s*[\w-]+\s*=)", text) if text else ():
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not value or key.replace("-", "_") in options:
            raise ValueError(
                f"{spec!r}: write each option once, as in linoasm:rho=0.5,regularization=2"
            )
        options[key.replace("-", "_")] = _value(value)
    return name, options


def policy_named(
    name: str,
    options: Mapping[str, Any],
    shared: Mapping[str, Any] | None = None,
    load: Callable[[str], Any] = load_name,
) -> BasePolicy:
    """Return a built-in policy, or the policy or index of `file.py:name`, with these options.

    Each of the `shared` options applies if the policy takes it and has no value of its own.
    """
    options, policy = dict(options), _base(name, load)
    if isinstance(policy, Policy) and "inference" in options:
        kind = checks.choice("inference", options.pop("inference"), _INFERENCES)
        policy = replace(policy, inference=_INFERENCES[kind]())
    parts = [policy, *([policy.inference] if hasattr(policy, "inference") else [])]
    takes = {
        f.name: part for part in parts for f in fields(part) if f.name not in ("inference", "index")
    }
    for key, value in (shared or {}).items():
        if key in takes and getattr(takes[key], key) is None:
            options.setdefault(key, value)
    if unknown := [key for key in options if key not in takes]:
        known = [*takes, *["inference"] * isinstance(policy, Policy)]
        raise ValueError(
            f"{name} has no option {unknown[0]!r}; it takes {', '.join(known) or 'none'}"
        )
    if name == "linoasm-theory":
        options.setdefault("rho", "theory")
    options = {key: _resolved(key, value, load) for key, value in options.items()}
    own, inner = (
        {k: x for k, x in options.items() if (takes[k] is policy) == mine} for mine in (True, False)
    )
    try:
        return replace(
            policy, **own, **({"inference": replace(parts[1], **inner)} if inner else {})
        )
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def code_in(references: list[str]) -> dict[str, Any]:
    """Return the functions that these `file.py:name` are, or that those policies hold, by name."""
    code = {}
    pending = [load_name(reference) for reference in references]
    while pending:
        if isinstance(part := pending.pop(), Settings):
            pending += [getattr(part, field.name) for field in fields(part)]
        elif callable(part):
            code[name_of(part)] = part
    return code


def _base(name: str, load: Callable[[str], Any]) -> BasePolicy:
    if name in _POLICIES:
        return _POLICIES[name]
    if ".py" not in name:
        raise ValueError(
            f"invalid choice of policy: {name!r}; choose from {', '.join(_POLICIES)}, "
            "or file.py:name"
        )
    found = load(name)
    return found if isinstance(found, BasePolicy) else Policy(Laplace(), found)


def _value(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def _resolved(key: str, value: Any, load: Callable[[str], Any]) -> Any:
    if isinstance(value, str) and (".py" in value or key == "model"):
        return load(value)
    if isinstance(value, str) and key == "transform":
        return _TRANSFORMS[checks.choice("transform", value, _TRANSFORMS)]
    return value
