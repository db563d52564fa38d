"""What a draw of the hierarchical model says of the items, and its prior."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_oasm.inference import latent_types
from bayes_oasm.inference.hierarchical.design import FREEDOM, Design, Parameters
from bayes_oasm.inference.hierarchical.gibbs import MEDIAN
from bayes_oasm.inference.latent_types import TypedPredictor
from bayes_oasm.inference.model import HasPrior
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.linalg import Scaling

_OF_LEVEL = "intercept_scale", "feature_scale", "kernel_scale", "effect_scale"
_OF_TRAITS = "type_intercept_scale", "type_feature_scale", "type_kernel_scale", "loading_scale"
_Place = tuple[str, tuple[int, ...], int]  # a scale's name, its terms and its part


def as_point(parameters: Parameters) -> Array:
    """Return the parameters as one vector."""
    return jnp.concatenate([values.ravel() for values in parameters])


@pytree
class HierarchicalModel(TypedPredictor, HasPrior):
    """The model of some items, with the `scaling` that standardises its users' contexts."""

    design: Design
    scaling: Scaling
    scale_sites: tuple[_Place, ...] = static()

    @classmethod
    def from_design(cls, design: Design, scaling: Scaling) -> "HierarchicalModel":
        """Return the model, with a site for the scale of each part that it has."""
        of_contexts = [f"context_{name}" for name in _OF_LEVEL]
        rows = np.split(np.arange(len(design.scales)), [1, 1 + design.contexts])
        sites = [
            (name, tuple(terms.tolist()), part)
            for names, terms in zip((_OF_LEVEL, of_contexts, _OF_TRAITS), rows, strict=True)
            for part, name in enumerate(names)
            if np.asarray(design.scales)[terms, part].any()
        ]
        return cls(design, scaling, tuple(sites))

    def sites(self, point: Array, features_t: Array) -> dict[str, Array]:
        """A trait alone is not identified, so each scale is the root of their sum of squares."""
        design, parameters, known = self.design, self._parameters(point), 1 + self.design.contexts
        shared, terms = design.shared(parameters), design.terms(parameters)
        linear, effect = design.to_features @ shared[0], design.own(parameters)[:, 0]
        per_unit = self.scaling.factor / self.scaling.size
        sites = {
            "intercept": linear[0],
            "coefficient": jnp.append(linear[1:], shared[1:known, 0] * per_unit),
            "smooth": terms[:, 0] - effect,
            "effect": effect,
        }
        if design.contexts:
            sites["context_effect"] = terms[:, 1:known] * per_unit
        if design.cloud.shape[1]:
            sites["loading"] = terms[:, known:]
        scales = parameters.scales * design.scales
        return sites | {
            name: jnp.linalg.norm(scales[rows, part]) for name, rows, part in self.scale_sites
        }

    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        weights = jnp.full(len(self.design.cloud), 1 / len(self.design.cloud))
        return latent_types.mean_logit(self.type_logits(point, features_t, items), weights)

    def type_logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        terms = self.design.terms(self._parameters(point))
        terms = terms[: features_t.shape[1]] if items is None else terms[items]
        return self.design.type_logits(terms, self.scaling(self.design.context_of(features_t.T)))

    def log_prior(self, points: Floats, features: Floats) -> dict[str, Floats]:
        """Return the densities of the scales, which are the top of the hierarchy."""
        from scipy.stats import t  # which is slow to import

        if not self.design.learn_scales:
            return {}
        units = np.asarray(self.design.scales)
        multiples = points[..., : units.size].reshape(*points.shape[:-1], *units.shape)
        densities = t.logpdf(multiples, FREEDOM) + np.log(2)
        return {
            name: (densities[..., rows, part] - np.log(units[rows, part])).sum(axis=-1)
            for name, rows, part in self.scale_sites
        }

    def prior_points(self, random: np.random.Generator, count: int, size: int) -> Floats:
        shape = count, self.design.scales.size
        scales = np.abs(random.standard_t(FREEDOM, shape))
        scales = scales if self.design.learn_scales else np.full(shape, MEDIAN)
        return np.hstack([scales, random.normal(size=(count, size - shape[1]))])

    def _parameters(self, point: Array) -> Parameters:
        shape, (term, _) = self.design.scales.shape, self.design.places
        scales, weights, own = jnp.split(point, np.cumsum([np.prod(shape), len(term)]))
        return Parameters(scales.reshape(shape), weights, own.reshape(-1, shape[0]))
