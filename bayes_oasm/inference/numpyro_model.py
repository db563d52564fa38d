"""A user's NumPyro model: its sites, the checks made of it, and its density."""

import itertools
import math
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import compute_log_probs, constrain_fn

from bayes_oasm.inference.model import Model, at_each
from bayes_oasm.inference.newton import Gaussian
from bayes_oasm.observations import Batch, Numbers
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import TRACING, call
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.purity import require_pure
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.runtime.tracing import UserFunction, outputs_that_depend

_Layout = tuple[tuple[str, tuple[int, ...]], ...]  # each latent site's unconstrained shape
# Past this size, a Hessian at each episode costs more than the whitening saves NUTS.
_MOST_WHITENED = 100
_LOGITS = "bayes-oasm/logits"


@pytree
class NumPyroModel(Model):
    """A function of (features, item, n_items) that declares latent sites and returns logits."""

    function: UserFunction
    filler: Numbers  # (d,) real features, in place of the zeros that pad the rows
    items: int = static()
    budget: int = static()
    layout: _Layout = static(default=())
    gaussian_glm: bool = static(default=False)

    block_size: ClassVar[int] = 512  # the prior is evaluated once for each

    def examined(self, features: Floats) -> Self:
        """Trace and check the function, on items with these features."""
        with TRACING:
            layout, other = (self._layout(n) for n in (len(features), len(features) + 1))
        if changed := [name for name, _ in set(layout) ^ set(other)]:
            raise self.function.error(
                f"sizes the site {changed[0]!r} by the rows, which are any number of the items. "
                "Give it the size n_items, and index it by `item`"
            )
        model = replace(self, layout=layout)
        require_memory(f"a model with {model.size} parameters", 80 * model.size**2)
        some = np.linspace(0, len(features) - 1, 9).astype(np.int32)
        require_pure(model.function, model.logits, model.start(0).mode, features[some].T, some)
        points = np.random.default_rng(1).uniform(-1, 1, (2, model.size))
        found = call(_examine, model, features, some, points)
        reading = [name for name, same in found.same_terms.items() if not same]
        if not reading:
            sites = list(found.same_terms)
            reading = model.sites_reading_rows(points[0], features[some], some, sites)
        if reading:
            raise model.function.error(
                f"lets the site {reading[0]!r} depend on the rows or on their number. It is called "
                "on varying sets of items, so only its logits may read `features` and `item`. "
                "Compute what a prior, a factor or an observed site needs outside the model"
            )
        if not found.finite:
            raise model.function.error("gives a logit or a log density that is NaN or infinite")
        if not found.rows_apart:
            raise model.function.error(
                "lets a row's logit depend on the other rows, or on its place among them. It is "
                "called on varying sets of items, so scale the features beforehand, and tell "
                "items apart by `item`"
            )
        return replace(model, gaussian_glm=bool(found.gaussian_glm))

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.layout)

    @property
    def title(self) -> str:
        return self.function.title

    @property
    def can_be_whitened(self) -> bool:
        return self.gaussian_glm and self.size <= _MOST_WHITENED

    def check_site_names(self) -> None:
        names: list[str] = []  # or so they should be
        with TRACING:
            jax.eval_shape(
                lambda *given: names.extend(self.sites(*given)),
                self.start(0).mode,
                np.stack([self.filler] * 2, axis=1),
            )
        for name in names:
            text = isinstance(name, str) and name.isprintable()
            if not text or name in ("chain", "draw", "", ".") or "/" in name:
                raise self.function.error(
                    f"has a site named {name!r}, which an ArviZ posterior cannot hold or save. "
                    "Name it by text, and avoid 'chain', 'draw' and '/'. For a scope, pass "
                    "divider='.'"
                )

    def prior_terms(self, point: Array, features: Array, items: Array) -> dict[str, Array]:
        """Return the log density of each of the model's own sites, given these rows."""
        values = self._values(point, features.T, items)
        model = handlers.substitute(self._call, data=values)
        terms, _ = compute_log_probs(model, (features, items), {}, {})
        return {str(name): term for name, term in terms.items()}

    def log_prior(self, points: Floats, features: Floats) -> dict[str, Floats]:
        rows = np.zeros(2, np.int32)  # no density depends on them
        return at_each(type(self).prior_terms, self, points, features[rows], rows)

    def prior_points(self, random: np.random.Generator, count: int, size: int) -> Floats | None:
        try:
            return np.asarray(call(_prior_points, self, random.integers(2**32, size=(count, 2))))
        except ValueError:  # the prior is improper, or has a factor or an observed site
            return None

    def prior_point(self, key: Array) -> Array:
        """Run the model forwards, and return its latent sites as a point."""
        rows = jnp.stack([self.filler] * 2), jnp.zeros(2, jnp.int32)
        sites = handlers.trace(handlers.seed(self._call, key)).get_trace(*rows)
        if any(site.get("is_observed") for site in sites.values()):
            raise ValueError("running the model forwards would ignore a part of its prior")
        latent = (sites[name] for name, _ in self.layout)
        parts = [biject_to(site["fn"].support).inv(site["value"]) for site in latent]
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def sites_reading_rows(
        self, point: Floats, features: Floats, items: Numbers, names: list[str]
    ) -> list[str]:
        """Return those of the named sites whose density is computed from the rows."""

        def terms(rows: tuple[Numbers, Numbers]) -> list[Array]:
            found = self.prior_terms(jnp.asarray(point), *rows)
            return [found[name] for name in names]

        with TRACING:
            return list(itertools.compress(names, outputs_that_depend(terms, (features, items))))

    def start(self, size: int) -> Gaussian:
        # Off zero, where many densities have a kink or a saddle.
        point = np.random.default_rng(0).uniform(-0.1, 0.1, self.size)
        return Gaussian(point, np.eye(self.size))

    def declare(self, batch: Batch) -> Array:
        real = batch.pulls > 0
        features = jnp.where(real[:, None], batch.features, self.filler)
        return jnp.where(real, self._call(features, batch.item).T, 0.0).T

    def named(self, point: Array) -> dict[str, Array]:
        ends = np.cumsum([math.prod(shape) for _, shape in self.layout])
        parts = zip(self.layout, jnp.split(point, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def sites(self, point: Array, features_t: Array) -> dict[str, Array]:
        values = self._values(point, features_t, None)
        return {name: jnp.asarray(value) for name, value in values.items() if name != _LOGITS}

    def logits(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        return self.returned(point, features_t, items)

    def returned(self, point: Array, features_t: Array, items: Array | None = None) -> Array:
        """Return the function's own value at the point."""
        return self._values(point, features_t, items)[_LOGITS]

    def _values(self, point: Array, features_t: Array, items: Array | None) -> dict[str, Array]:
        items = jnp.arange(features_t.shape[1], dtype=jnp.int32) if items is None else items

        def model() -> None:
            numpyro.deterministic(_LOGITS, self._call(features_t.T, items))

        return constrain_fn(model, (), {}, self.named(point), return_deterministic=True)

    def _call(self, features: Array, items: Array) -> Array:
        logits = self.function(features, items, self.items)
        return self.function.numbers(logits, items.shape, "a logit for each row")

    def _layout(self, count: int) -> _Layout:
        layout = []

        def trace(features: Array, items: Array) -> None:
            seeded = handlers.seed(self._call, rng_seed=0)
            placed = handlers.substitute(seeded, substitute_fn=init_to_feasible)
            for name, site in handlers.trace(placed).get_trace(features, items).items():
                if site["type"] in ("param", "mutable"):
                    raise self.function.error(
                        f"has the {site['type']} site {name!r}, which nothing would fit. "
                        "Give it a prior with numpyro.sample"
                    )
                if site["type"] == "sample" and not site["is_observed"]:
                    if site["fn"].support.is_discrete:
                        raise self.function.error(
                            f"has the discrete latent site {name!r}, and Laplace, NUTS and SVI "
                            "need gradients. Sum it out, or use a continuous relaxation"
                        )
                    shape = biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"]))
                    layout.append((name, tuple(shape)))

        jax.eval_shape(trace, np.zeros((count, len(self.filler))), np.zeros(count, np.int32))
        if not layout:
            raise self.function.error("has no latent site. Declare one with numpyro.sample")
        return tuple(layout)


def _prior_points(model: NumPyroModel, seeds: Array) -> Array:
    keys = jax.random.wrap_key_data(seeds.astype(jnp.uint32), impl="threefry2x32")
    return lax.map(model.prior_point, keys)


class _Examined(NamedTuple):
    finite: Array
    rows_apart: Array  # whether no row's logit depends on the other rows
    gaussian_glm: Array  # whether it is a GLM with a Gaussian prior
    same_terms: dict[str, Array]  # whether each site's density is the same for any number of rows


def _examine(model: NumPyroModel, features: Array, items: Array, points: Array) -> _Examined:
    """Try the model on those items, at two points."""

    def close(left: Array, right: Array) -> Array:
        return jnp.allclose(left, right, rtol=1e-7, atol=1e-9, equal_nan=True)

    def prior(point: Array) -> Array:
        rows, nothing = np.zeros(model.budget, int), jnp.zeros(model.budget)
        padding = Batch(features[rows], items[rows], nothing, nothing)
        return model.batch_energy(point, padding, jnp.ones(()))

    first = jnp.asarray(model.start(0).mode)
    among_all, features = model.logits(first, features.T)[items], features[items]
    logits = model.logits(first, features.T, items)
    pairs = np.column_stack([np.arange(len(items))] * 2)  # each row with only itself beside it
    alone = lax.map(lambda rows: model.logits(first, features[rows].T, items[rows])[1], pairs)
    separate = close(logits, among_all) & close(logits, alone)

    slopes = jax.vmap(jax.grad(prior))(jnp.vstack([points, points.T @ jnp.array([0.3, 0.7])]))
    left, right = jax.vmap(jax.jacrev(lambda at: model.logits(at, features.T, items)))(points)
    parallel = close((left * right).sum(1) ** 2, (left**2).sum(1) * (right**2).sum(1))
    glm = parallel & close(0.3 * slopes[0] + 0.7 * slopes[1], slopes[2])
    few, many = (
        model.prior_terms(points[0], features[rows], items[rows])
        for rows in (pairs[0], np.resize(pairs, 601))
    )
    finite = jnp.isfinite(logits.sum() + prior(first))
    return _Examined(finite, separate, glm, jax.tree.map(close, few, many))
