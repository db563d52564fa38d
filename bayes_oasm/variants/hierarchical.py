"""The hierarchical model as a frequentist would use it: a penalised estimate, and a bonus."""

# Each class here goes with one inference, and names the belief or state that it gets.
# mypy: disable-error-code="override"

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array, lax

import bayes_oasm as bo
from bayes_oasm.inference import latent_types
from bayes_oasm.inference.hierarchical.design import OWN
from bayes_oasm.inference.hierarchical.gibbs import MEDIAN, Sampler
from bayes_oasm.inference.hierarchical.inference import HierarchicalBelief, HierarchicalState
from bayes_oasm.observations import Batch, EpisodeLog, Observations
from bayes_oasm.policies.linoasm import tuned_radius
from bayes_oasm.protocols import Seen, UpdateInfo
from bayes_oasm.runtime.component import evolve, extensible, settings_of
from bayes_oasm.variants.knobs import ScaledIndex, with_grid


@with_grid(scale=[0.25, 0.5, 1.0])
def hierarchical_bonus(scale: float = 0.5) -> bo.Policy:
    """Add LinOASM's bonus to a penalised estimate of the hierarchical model.

    Source: ours, as the frequentist rival of `HierarchicalThompson`. The penalty is that model's
    prior, with its scales fixed at their medians. The bonus is Equation 20's for an item's level,
    whose features are the model's basis and an indicator of the item. It is the same for all
    types and contexts.

    Parameters
    ----------
    scale : float, at least 0
        Multiplies rho = 0.1 log(tK + k).
    """
    return bo.Policy(PenalisedHierarchical(), GramBonus(scale))


class GramBonus(ScaledIndex):
    """LinOASM's index, with its tuned radius stretched."""

    def __call__(self, state: None, belief: bo.Belief, step: bo.Step) -> Array:
        rho = self.scale * tuned_radius(step.episode, step.pick, budget=step.budget)
        return belief.estimate() + rho * belief.gram_norm()


class PenalisedState(NamedTuple):
    """The estimate, and how well each item's level is known."""

    fit: HierarchicalState  # the estimate is the mean of its `terms`, the last iterates of EM
    squared_norm: Array  # each item's ||x||^2 in M^-1


@extensible
class PenalisedHierarchical(bo.Hierarchical):
    """The penalised estimate, by stochastic EM. It is renewed when `Hierarchical`'s draws are."""

    learn_scales: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learn_scales:
            raise ValueError("learn_scales must be false, since the scales are the penalty")

    def bayesian_counterpart(self) -> bo.Hierarchical:
        return bo.Hierarchical(**settings_of(self))

    def init(self, setup: bo.Setup, key: Array) -> PenalisedState:
        return PenalisedState(super().init(setup, key), jnp.ones(len(setup.features)))

    def update(
        self, state: PenalisedState, observations: Observations, key: Array
    ) -> tuple[PenalisedState, UpdateInfo]:
        fit, info = super().update(state.fit, observations, key)
        renewed = (fit.answers != state.fit.answers) | (fit.checksum != state.fit.checksum)
        pulls, _ = observations.per_item()
        norms = lax.cond(renewed, lambda: self._squared_norms(pulls), lambda: state.squared_norm)
        return PenalisedState(fit, norms), info

    def observe(self, state: PenalisedState, batch: Batch) -> PenalisedState:
        """Until the next renewal, move each picked item's level by one step of Newton's method."""
        design, fit, hit = self._prepared, state.fit, batch.wins[:, None] > 0
        terms = fit.terms[:, :, batch.item].mean(axis=0).T.astype(float)
        context = fit.scaling(design.context_of(batch.features[0]))
        by_type = latent_types.chances(design.type_logits(terms, context))
        before = latent_types.pick_by_pick(jnp.where(hit, by_type, 1 - by_type)[:, None]).before
        chance = jnp.sum(before[:, 0] * by_type, axis=-1)
        old = state.squared_norm[batch.item]
        new = old / (1 + old * batch.pulls)
        step = 4 * new * (batch.wins - batch.pulls * chance)  # M / 4 bounds the Hessian
        moved = fit.terms.at[:, 0, batch.item].add(step.astype(fit.terms.dtype))
        norms = state.squared_norm.at[batch.item].add(new - old)
        return PenalisedState(fit._replace(terms=moved), norms)

    def belief(
        self, state: PenalisedState, features: Array, observations: Observations
    ) -> bo.Belief:
        log = cast(EpisodeLog, observations)
        return PenalisedBelief(HierarchicalBelief(features, log, self._prepared, state.fit), state)

    def discount(self, state: PenalisedState, keep: Array) -> PenalisedState:
        return state._replace(fit=super().discount(state.fit, keep))

    def _sampler(self, log: EpisodeLog) -> Sampler:
        return Sampler(self._prepared, log, em=True)

    def _squared_norms(self, pulls: Array) -> Array:
        """M is the answers' Gram matrix plus 4 times the penalty. The indicators are eliminated."""
        design = self._prepared
        scales = MEDIAN * jnp.asarray(design.scales)[0] / 2
        basis, own = design.basis * scales[design.block], scales[OWN] ** 2
        kept = 1 / (1 + own * pulls)
        gram = jnp.eye(basis.shape[1]) + (basis.T * pulls * kept) @ basis
        return own * kept + kept**2 * jnp.sum(basis.T * jnp.linalg.solve(gram, basis.T), axis=0)


class PenalisedBelief(bo.Belief):
    """The chances at the estimate, for the user who gave an episode's answers."""

    source = "variants.hierarchical_bonus"

    def __init__(self, of_user: HierarchicalBelief, state: PenalisedState) -> None:
        super().__init__(of_user.features, of_user.observations)
        self._of_user, self._state = of_user, state

    def given(self, seen: Seen) -> bo.Belief:
        return evolve(self, _of_user=self._of_user.given(seen))

    def estimate(self) -> Array:
        return self._of_user.chances_at(self._state.fit.terms.mean(axis=0))

    def gram_norm(self) -> Array:
        return jnp.sqrt(self._state.squared_norm)
