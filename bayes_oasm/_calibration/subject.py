"""One policy's model and features, and the truth on those features."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from bayes_oasm._base.checks import Floats
from bayes_oasm._base.compile import TRACING
from bayes_oasm._base.jaxpr import depends
from bayes_oasm._calibration.truth import Truth, best_fit
from bayes_oasm._features.view import View
from bayes_oasm._indices.step import Seen
from bayes_oasm._inference.choices import NUTS
from bayes_oasm._inference.model import GLM, Model
from bayes_oasm._inference.protocol import Inference
from bayes_oasm._results.results import Results


class Target(NamedTuple):
    """What one run's intervals should hold."""

    chance: Floats
    logit: Floats
    best_fit: Floats | None  # the chances of the logistic model's best fit, if it is not right
    norm_bound: float


@dataclass(frozen=True)
class Subject:
    """A policy, as calibration sees it."""

    view: View
    logistic: GLM  # with the policy's prior or penalty
    own_model: Model | None
    transformed: bool
    reads_context: bool
    chain: Inference | None  # the policy's own, if it samples the plain logistic model

    @classmethod
    def of(cls, results: Results, name: str) -> "Subject":
        policy, view, data = results._contents.policies[name], results._view(name), results.data
        using, transformed = policy._inference._posterior(), policy._transform is not None
        own = None if using.model is None else using._model(view.opening)
        reads = "contexts" in data and _reads_context(view, data["contexts"].values[0])
        if reads and results.settings["states"]["type"] == "PopulationStates":
            raise ValueError(
                f"{name} cannot be calibrated: it predicts from the context, and a population "
                "has no true chance given one. Leave it out with policies="
            )
        chain = None
        if isinstance(policy._inference, NUTS) and own is None and not transformed:
            window = results.settings.get("windows", {}).get(name, policy._WINDOW)
            chain = policy._inference._engine(view.opening, window)
        return cls(view, GLM(using.prior_scale), own, transformed, reads, chain)

    @property
    def plain(self) -> bool:
        """Whether it fits the built-in model to the problem's own features."""
        return self.own_model is None and not self.transformed

    def target(
        self, data: Any, truth: Truth, run: int, opening: Floats, norm_bound: float | None
    ) -> Target:
        """Return the truth at the first pick of the run's first user, whose features those are."""
        chance, logits = truth.chance[run], truth.logit[run]
        if not self.transformed:
            return Target(chance, logits, truth.best_fit, float(truth.norm_bound[run]))
        if self.reads_context and "opening_chance" in data:
            chance = data["opening_chance"].values[run]
            logits = logit(chance)
        theta = data["theta"].values[run] if "theta" in data else np.zeros(0)
        if len(theta) == opening.shape[1] and np.allclose(
            expit(opening @ theta), chance, atol=1e-9
        ):
            return Target(chance, opening @ theta, None, norm_bound or float(np.linalg.norm(theta)))
        theta = best_fit(opening, chance)
        norm = norm_bound or max(float(np.linalg.norm(theta)), 1e-9)
        return Target(chance, logits, expit(opening @ theta), norm)


def _reads_context(view: View, context: Floats) -> bool:
    if (transform := view.transform) is None:
        return False

    def opening(context: Any) -> Any:
        nothing = jnp.zeros(len(view.features), bool)
        return transform(jnp.asarray(view.features), Seen(nothing, nothing, context))

    with TRACING:
        return depends(opening, context)
