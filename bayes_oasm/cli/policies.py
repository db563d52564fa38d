"""The flags that choose policies. Nothing slow is imported until they are built."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import bayes_oasm as bo

DEFAULT_POLICIES = (
    *("linoasm", "ts-laplace", "ts-nuts", "ucb-laplace", "ucb-nuts", "oasm", "epsilon-greedy"),
)
POPULATION_POLICIES = ("ts-hierarchical",)  # join the defaults on real users
OTHER_POLICIES = ("linoasm-theory", "mixture-ucb", "ts-svi", "ucb-svi", "greedy")
_FEATURE_FLAGS = {
    "adaptive_features": "let every model use what the episode has seen; implies the next two",
    "scale_features": "scale the features for every model, and centre them with --intercept",
    "intercept": "add a constant feature for every model",
}


def add_flags(command: ArgumentParser, default: str) -> None:
    """Add the flags that `build` reads."""
    names = ", ".join(DEFAULT_POLICIES + POPULATION_POLICIES + OTHER_POLICIES)
    add = command.add_argument_group("the policies").add_argument
    add(
        "--policy",
        action="append",
        metavar="NAME",
        help=f"one of {names}; variants.NAME for a method from the literature; or FILE.py:NAME "
        "for an index, an inference or a policy of your own, or a function that returns one. "
        "Options follow a colon, as in ts-laplace:prior_scale=2,scale=0.5 or mine.py:ucb:c=2. "
        f"{default}",
    )
    add("--model", metavar="FILE.py:NAME", help="a NumPyro model for every Bayesian policy")
    add(
        "--norm-bound",
        type=float,
        metavar="S",
        help="a bound on the norm of theta, for linoasm-theory (default: the true norm, if known) "
        "and mixture-ucb (default: none)",
    )
    add_feature_flags(add)


def add_feature_flags(add: Callable[..., Any]) -> None:
    """Add the flags that `transform` reads."""
    for name, words in _FEATURE_FLAGS.items():
        add(f"--{name.replace('_', '-')}", action="store_true", help=words)


def defaults(states: Any) -> list[str]:
    """Return the policies that are compared if none is named."""
    return [*DEFAULT_POLICIES, *POPULATION_POLICIES * isinstance(states, bo.PopulationStates)]


def build(arguments: Namespace, specs: list[str], states: Any = None) -> dict[str, Any]:
    """Return the policies by name. `states` may give linoasm-theory its bound."""
    from bayes_oasm.studies.names import policy_named, split, true_norm
    from bayes_oasm.studies.sources import Sources

    parsed = {spec: split(spec) for spec in specs}
    bounded = ("linoasm-theory", "mixture-ucb")
    if arguments.norm_bound is not None and not any(n in bounded for n, _ in parsed.values()):
        raise ValueError("--norm-bound applies only with --policy linoasm-theory or mixture-ucb")
    shared, load = _shared(arguments), Sources.from_folder(Path()).load
    policies: dict[str, Any] = {}
    for spec, (name, options) in parsed.items():
        if name in bounded and arguments.norm_bound is not None:
            options.setdefault("norm_bound", arguments.norm_bound)
        if name == "linoasm-theory" and "norm_bound" not in options:
            options["norm_bound"] = _norm_bound(true_norm(states))
        short = spec.removeprefix(name.rpartition(":")[0] + ":") if ".py:" in name else spec
        policies[spec if short in (*policies, *parsed) else short] = policy_named(
            name, options, shared, load
        )
    if "model" in shared and not any(
        getattr(p.inference, "model", None) for p in policies.values()
    ):
        raise ValueError("--model applies only with a Bayesian policy, such as --policy ts-nuts")
    if "transform" in shared and not any(policy.transform for policy in policies.values()):
        raise ValueError(
            "--adaptive-features, --scale-features and --intercept need a policy with a model"
        )
    return policies


def inference(spec: str) -> Any:
    """Return the inference that --using names."""
    from bayes_oasm.policies.bayesian import check_bayesian
    from bayes_oasm.studies.names import inference_named, split

    try:
        found = inference_named(*split(spec))
    except ValueError as error:
        raise ValueError(f"--using {spec}: {error}") from error
    check_bayesian("--using", found)
    return found


def given(arguments: Namespace) -> list[str]:
    """Return which of these flags were given."""
    names = ("policy", "model", "norm_bound", *_FEATURE_FLAGS)
    return [f"--{name.replace('_', '-')}" for name in names if getattr(arguments, name)]


def with_code(path: Path, references: list[str], specs: Sequence[str] = ()) -> Any:
    """Load a file, with each FILE.py:NAME, also within `specs`, for the function of that name."""
    from bayes_oasm.loading import load_with
    from bayes_oasm.studies.names import code_in, split
    from bayes_oasm.studies.sources import Sources

    values = [value for spec in specs for value in split(spec)[1].values()]
    own = [spec for spec in specs if ".py:" in split(spec)[0]]
    references = [*references, *own, *(value for value in values if ".py:" in str(value))]
    return load_with(path, code_in(references, Sources.from_folder(Path()).load))


def transform(arguments: Namespace) -> "bo.AdaptiveFeatures | None":
    """Return the transform that the flags ask for."""
    adaptive, scale, intercept = (getattr(arguments, name) for name in _FEATURE_FLAGS)
    if not (adaptive or scale or intercept):
        return None
    return bo.AdaptiveFeatures(
        scale=adaptive or scale, intercept=adaptive or intercept, dependence=adaptive
    )


def _shared(arguments: Namespace) -> dict[str, Any]:
    shared = {"model": arguments.model, "transform": transform(arguments)}
    return {name: value for name, value in shared.items() if value is not None}


def _norm_bound(norm: float | None) -> float:
    if norm is None:
        raise ValueError(
            "linoasm-theory needs --norm-bound S on real data: Equation 21 depends on a "
            "bound on the norm of theta, and there is no true theta to take it from"
        )
    print(f"linoasm-theory uses the true norm of theta, S = {norm:g}", file=sys.stderr)
    return norm
