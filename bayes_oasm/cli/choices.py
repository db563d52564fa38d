"""From flags to what they name: problems, policies, inferences, and saved files with their code."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

import bayes_oasm as bo
from bayes_oasm.cli.arguments import AGENT_POLICY, flag
from bayes_oasm.cli.output import say
from bayes_oasm.loading import load_with
from bayes_oasm.policies.bayesian import check_bayesian
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.studies.names import BOUNDED, code_named, inference_named, resolve, split
from bayes_oasm.studies.problems import OPTIONS, build_problem
from bayes_oasm.studies.sources import Sources

_POLICY_FLAGS = (
    "policy",
    "model",
    "norm_bound",
    "adaptive_features",
    "scale_features",
    "intercept",
)


def problem(arguments: Namespace) -> bo.Problem:
    """Return the problem that the flags ask for."""
    return build_problem({name: getattr(arguments, name, None) for name in OPTIONS}, flag)


def policies(
    arguments: Namespace, specs: Sequence[str], problem: bo.Problem | None = None
) -> dict[str, BasePolicy]:
    """Return the policies by their labels, with the flags that apply to all of them."""
    named = {spec: split(spec) for spec in specs}
    if arguments.norm_bound is not None and not any(name in BOUNDED for name, _ in named.values()):
        raise ValueError("--norm-bound applies only with --policy linoasm-theory or mixture-ucb")
    shared = {"model": arguments.model, "transform": transform(arguments)}
    shared = {key: value for key, value in shared.items() if value is not None}
    sources = Sources()
    found: dict[str, BasePolicy] = {}
    for spec, (name, options) in named.items():
        made = resolve(
            name, options, problem, sources=sources, shared=shared, norm_bound=arguments.norm_bound
        )
        if made.note:
            say(made.note)
        short = spec.removeprefix(name.rpartition(":")[0] + ":") if ".py:" in name else spec
        found[spec if short in (*found, *named) else short] = made.policy
    has_model = any(getattr(policy.inference, "model", None) for policy in found.values())
    if "model" in shared and not has_model:
        raise ValueError("--model applies only with a Bayesian policy, such as --policy ts-nuts")
    if "transform" in shared and not any(policy.transform for policy in found.values()):
        raise ValueError(
            "--adaptive-features, --scale-features and --intercept need a policy with a model"
        )
    return found


def agent_policy(arguments: Namespace) -> BasePolicy:
    """Return the one policy of a new agent."""
    if len(specs := arguments.policy or [AGENT_POLICY]) > 1:
        raise ValueError(f"{arguments.command.name} takes one --policy")
    (policy,) = policies(arguments, specs).values()
    return policy


def transform(arguments: Namespace) -> bo.AdaptiveFeatures | None:
    """Return the transform that the flags ask for."""
    if arguments.adaptive_features:
        return bo.AdaptiveFeatures()
    scale, intercept = arguments.scale_features, arguments.intercept
    if scale or intercept:
        return bo.AdaptiveFeatures(scale=scale, intercept=intercept, dependence=False)
    return None


def inference(spec: str) -> bo.Inference:
    """Return the inference that --using names."""
    try:
        found = inference_named(*split(spec))
    except ValueError as error:
        raise ValueError(f"--using {spec}: {error}") from error
    check_bayesian("--using", found)
    return found


def saved(path: Path, code: Sequence[str], specs: Sequence[str] = ()) -> object:
    """Load a file, with each FILE.py:NAME, also within `specs`, for the function of that name."""
    references = list(code)
    for spec in specs:
        name, options = split(spec)
        if ".py:" in name:
            references.append(spec)
        references += [value for value in options.values() if ".py:" in str(value)]
    return load_with(path, code_named(references))


def new_agent_flags(arguments: Namespace, others: Iterable[str]) -> list[str]:
    """Return which were given of the flags that set up an agent: its policy's, and the `others`."""
    given = [name for name in others if getattr(arguments, name, None) is not None]
    given += [name for name in _POLICY_FLAGS if getattr(arguments, name)]
    return [flag(name) for name in given]
