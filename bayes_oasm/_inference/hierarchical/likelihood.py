"""The likelihood of whole episodes with the type summed out, and its Fisher information."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm._inference import latent_types
from bayes_oasm._inference.hierarchical.design import Design
from bayes_oasm.observations import Batch, EpisodeLog


class _Episodes(NamedTuple):
    """A block of episodes, with the leading axes (picks, episodes). Types come last."""

    item: Array
    weight: Array
    sign: Array  # 1 for a hit, -1 for a miss and 0 for padding
    given_type: Array  # the probability of the answer
    probability: Array  # of the answer, given the episode's earlier ones
    before: Array  # the types' weights before the answer
    last: Array  # (episodes, types) their weights at the end

    @classmethod
    def from_batch(cls, design: Design, terms: Array, batch: Batch, budget: int) -> "_Episodes":
        item, weight, wins = (part.T for part in batch.by_episode(budget)[1:])
        sign = jnp.where(weight > 0, jnp.where(wins > 0, 1.0, -1.0), 0.0)
        given_type = latent_types.chances(design.type_logits(sign[..., None] * terms[item]))
        return cls(item, weight, sign, given_type, *latent_types.pick_by_pick(given_type))


def loss(design: Design, terms: Array, observations: EpisodeLog) -> tuple[Array, Array]:
    """Return the negative log likelihood, and its gradient in the items' terms."""

    def of_batch(batch: Batch) -> tuple[Array, Array]:
        block = _Episodes.from_batch(design, terms, batch, observations.budget)
        slopes = (block.last * (1 - block.given_type)) @ design.extended_cloud()
        slopes *= -(block.sign * block.weight)[..., None]
        value = -jnp.sum(block.weight * jnp.log(block.probability))
        return value, jnp.zeros_like(terms).at[block.item].add(slopes)

    return observations.sum(of_batch)


class Information(NamedTuple):
    """The blocks of the Fisher information. That of the effects is diagonal."""

    shared: Array  # (shared, shared)
    between: Array  # (coupled items, shared)
    effects: Array  # (items,)


def information(
    design: Design, terms: Array, observations: EpisodeLog, coupled: Array
) -> Information:
    """Sum each answer's information, given the earlier answers of its episode.

    An answer with the probability p adds g g^T / (p (1 - p)), for the gradient g of p. Unlike the
    Hessian, that sum is never indefinite. p also depends on the earlier picks, through the types'
    weights. That is kept for W, which it identifies, and left out for theta and the effects, which
    keeps the effects' block diagonal.
    """
    cloud, budget = design.extended_cloud(), observations.budget
    earlier, same = (x[..., None, None] for x in (np.tri(budget, k=-1), np.eye(budget)))
    row_of = jnp.full(len(terms), len(coupled)).at[coupled].set(jnp.arange(len(coupled)))

    def of_batch(batch: Batch) -> Information:
        item, weight, sign, given_type, p, before, _ = _Episodes.from_batch(
            design, terms, batch, budget
        )
        factor = (sign * jnp.sqrt(weight / (p * (1 - p))))[..., None]
        scores = sign[..., None] * (1 - given_type)  # of each type's log probability, by its logit
        by_own = (factor * before * given_type * scores) @ cloud
        by_weights = factor * before * (given_type - p[..., None])
        by_earlier = (by_weights[:, None] * scores) @ design.cloud
        by_loadings = earlier * by_earlier + same * by_own[:, None, :, 1:]  # (k, j, e, rank)
        basis = design.basis[item]
        of_w = jnp.einsum("kjer,jec->kerc", by_loadings, basis[..., : design.typed])
        rows = jnp.concatenate([by_own[..., :1] * basis, of_w.reshape(*item.shape, -1)], axis=-1)
        rows, of_effect, item = rows.reshape(item.size, -1), by_own[..., 0].ravel(), item.ravel()
        between = jnp.zeros((len(coupled), design.shared))
        return Information(
            rows.T @ rows,
            between.at[row_of[item]].add(of_effect[:, None] * rows, mode="drop"),
            jnp.zeros(len(terms)).at[item].add(of_effect**2),
        )

    return observations.sum(of_batch)
