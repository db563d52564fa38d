"""The model that `bo.Hierarchical` fits: smooth and item-level effects, and latent types.

It returns a logit for each row and type, and the package sums the type out of each episode. The
keyword `catalogue` gets all items' features, from which the basis is made.

Use `bo.NUTS`, as a check of the fast fit or as the start of a variant. The signs and the rotation
of the loadings are not identified, so judge the chains by `chance`.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

import bayes_oasm as bo


def hierarchical(
    features: Array,
    item: Array,
    n_items: int,
    *,
    catalogue: np.ndarray,
    rank: int = 6,
    types: int = 64,
) -> Array:
    """Declare logit(i, c) = b_i . (theta + W c) + u_i, non-centred, with log-normal scales."""
    design = bo.Hierarchical(rank=rank, types=types).design(catalogue)
    basis, block, typed = design.basis, design.block, design.typed

    def scales(*names: str) -> Array:
        priors = (dist.LogNormal(np.log(design.scales[n]), design.scale_spread) for n in names)
        return jnp.stack([numpyro.sample(*site) for site in zip(names, priors, strict=True)])

    def unit(name: str, *shape: int) -> Array:
        return jnp.asarray(numpyro.sample(name, dist.Normal(0, 1).expand(shape).to_event()))

    names = "intercept_scale", "feature_scale", "kernel_scale"
    theta = scales(*names)[block] * unit("unit_theta", len(block))
    w = scales(*(f"type_{name}" for name in names))[block[:typed]] * unit("unit_w", rank, typed)
    effect = numpyro.deterministic("effect", scales("effect_scale") * unit("unit_effect", n_items))
    smooth = numpyro.deterministic("smooth", basis @ theta)
    loading = numpyro.deterministic("loading", basis[:, :typed] @ w.T)
    return (smooth + effect)[item, None] + loading[item] @ design.cloud.T
