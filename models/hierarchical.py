"""The model that `bo.Hierarchical` fits: smooth and item-level effects, and latent types.

It returns a logit for each row and type, and the package sums the type out of each episode. The
keyword `catalogue` gets all items' features, from which the basis is made.

Use `bo.NUTS`, as a check of the Gibbs sampler or as the start of a variant. The signs of the traits
are not identified, and their rotation hardly is, so judge the chains by `chance`.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

import bayes_oasm as bo

OF_LEVEL = "intercept_scale", "feature_scale", "kernel_scale", "effect_scale"
OF_TRAITS = "type_intercept_scale", "type_feature_scale", "type_kernel_scale", "loading_scale"


def hierarchical(
    features: Array,
    item: Array,
    n_items: int,
    *,
    catalogue: np.ndarray,
    rank: int = 6,
    types: int = 64,
) -> Array:
    """Declare logit(i, c) = b_i . (theta + W c) + u_i + v_i . c, with half-t scales."""
    design = bo.Hierarchical(rank=rank, types=types).design(catalogue)
    basis, block, typed = design.basis, design.block, design.typed

    def unit(name: str, *shape: int) -> Array:
        return jnp.asarray(numpyro.sample(name, dist.Normal(0, 1).expand(shape).to_event()))

    # A row for the typical user and then one for each trait, and a column for each part.
    half_t = dist.FoldedDistribution(dist.StudentT(3)).expand(design.scales.shape).to_event()
    scales = design.scales * numpyro.sample("unit_scale", half_t)
    for part, (of_level, of_traits) in enumerate(zip(OF_LEVEL, OF_TRAITS, strict=True)):
        if design.scales[0, part]:
            numpyro.deterministic(of_level, scales[0, part])
            numpyro.deterministic(of_traits, jnp.linalg.norm(scales[1:, part]))

    theta = scales[0, block] * unit("unit_theta", len(block))
    w = scales[1:, block[:typed]] * unit("unit_w", rank, typed)
    own = scales[:, 3] * unit("unit_own", n_items, 1 + rank)
    numpyro.deterministic("coefficient", design.to_features[1:] @ theta)
    smooth = numpyro.deterministic("smooth", basis @ theta)
    effect = numpyro.deterministic("effect", own[:, 0])
    loading = numpyro.deterministic("loading", basis[:, :typed] @ w.T + own[:, 1:])
    return (smooth + effect)[item, None] + loading[item] @ design.cloud.T
