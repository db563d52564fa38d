"""The Gibbs sampler. A sweep has three steps.

1. Draw each episode's type, and a Polya-Gamma variable for each answer (Polson, Scott and Windle,
   2013). Given those, the likelihood is Gaussian in each item's terms.
2. Draw the weights with the items' own parts integrated out, and then those parts.
3. Draw the scales, both centred and non-centred (Yu and Meng, 2011).

With fixed scales, each Polya-Gamma variable at its mean and the mode taken in step 2, a sweep is
one of stochastic EM (Celeux and Diebolt, 1985), which tends to the penalised estimate.

Episodes and items are visited in blocks, and only blocks that hold answers. So the cost follows the
answers, and padding changes no draw. Within a block they are on the last axis, which vectorises.
"""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from bayes_oasm.inference import latent_types
from bayes_oasm.inference.hierarchical.design import FREEDOM, OWN, Design, Parameters
from bayes_oasm.observations import EpisodeLog
from bayes_oasm.runtime.kernel import kernel
from bayes_oasm.runtime.random import normal, uniform_at

T = TypeVar("T")
MEDIAN = 0.7649  # of a standard half-t
_EPISODES, _ITEMS = 128, 32  # in a block
# A Gaussian draw keeps this multiple of the last one's distance from the mean (Adler, 1981).
_OVER_RELAXATION = -0.5
_once = lax.optimization_barrier  # or XLA computes a value again for each entry that reads it


def start(design: Design) -> Parameters:
    """Return the prior's medians."""
    (term, _), shape = design.places, (len(design.basis), len(design.scales))
    return Parameters(jnp.full(design.scales.shape, MEDIAN), jnp.zeros(len(term)), jnp.zeros(shape))


class Draw(NamedTuple):
    """Parameters, and their log posterior density up to a constant, with the types summed out."""

    parameters: Parameters
    log_density: Array


class _Episodes(NamedTuple):
    """The answers, with the longest episodes first. The last axis is over the episodes."""

    row: Array  # (picks,) of each answer's item
    weight: Array  # (picks,)
    sign: Array  # (picks,) 1 for a hit, -1 for a miss and 0 for padding
    context: Array  # (contexts,) standardised
    length: Array


class _Gaussians(NamedTuple):
    """Factors exp(t . shift - t . precision t / 2) in items' terms t. The items are last."""

    precision: Array
    shift: Array


class Sampler:
    """Sweeps for one log. Inside, items are rows, of which those with answers come first."""

    def __init__(self, design: Design, log: EpisodeLog, *, em: bool = False) -> None:
        pulls, _ = log.per_item()
        self._seen, self._em = pulls > 0, em
        self._items = _padded(jnp.argsort(~self._seen)[: len(log.item)], _ITEMS)
        self._row_of = jnp.where(self._seen, jnp.cumsum(self._seen) - 1, 0).astype(jnp.int32)
        self._has_answers = jnp.arange(len(self._items)) < self._seen.sum()
        self._design = replace(design, basis=jnp.asarray(design.basis)[self._items])

        batches = log.table.by_episode(log.budget)
        length = jnp.max((batches.pulls > 0) * jnp.arange(1, log.budget + 1), axis=1)
        sign = jnp.where(batches.pulls > 0, jnp.where(batches.wins > 0, 1.0, -1.0), 0.0)
        context = design.context_scaling(log)(design.context_of(batches.features[:, 0]))
        order = jnp.argsort(-length)
        parts = self._row_of[batches.item], batches.pulls, sign, context, length
        self._episodes = _Episodes(*(_padded(part[order].T, _EPISODES) for part in parts))

    def advance(self, parameters: Parameters, key: Array, sweeps: Array) -> tuple[Parameters, Draw]:
        """Return the parameters after some sweeps, and the draw from which the last one began."""

        def sweep(number: Array, carry: tuple[Parameters, Draw]) -> tuple[Parameters, Draw]:
            before, _ = carry
            after, log_density = self._sweep(before, jax.random.fold_in(key, number + 1))
            return after, Draw(before, log_density)

        first = parameters._replace(own=parameters.own[self._items])
        last, draw = lax.fori_loop(0, sweeps, sweep, (first, Draw(first, jnp.zeros(()))))
        prior = 0.0 if self._em else _normal(jax.random.fold_in(key, 0), parameters.own.shape)

        def by_item(found: Parameters) -> Parameters:
            own = jnp.where(self._seen[:, None], found.own[self._row_of], prior)
            return found._replace(own=own)

        return by_item(last), draw._replace(parameters=by_item(draw.parameters))

    def _sweep(self, old: Parameters, key: Array) -> tuple[Parameters, Array]:
        keys, design = jax.random.split(key, 3), self._design
        terms = design.terms(old)
        gaussians, log_likelihood = _augmented(design, terms, self._episodes, keys[0], self._em)
        blocks = -(-self._has_answers.sum() // _ITEMS)
        new = _draw_normals(design, old, gaussians, blocks, keys[1], self._em)
        if design.learn_scales:
            new = _draw_scales(design, new, gaussians, self._has_answers, blocks, keys[2])
        squares = jnp.sum(old.weights**2) + jnp.sum(self._has_answers[:, None] * old.own**2)
        return new, log_likelihood - squares / 2 + log_half_t(old.scales).sum()


def log_half_t(values: Array) -> Array:
    """Return the log density of the standard half-t."""
    return jax.scipy.stats.t.logpdf(values, FREEDOM) + np.log(2)


def _augmented(
    design: Design, terms: Array, episodes: _Episodes, key: Array, em: bool
) -> tuple[_Gaussians, Array]:
    """Take step 1. Return each item's Gaussian factor, and the log likelihood."""
    size = terms.shape[1]
    left, right = np.triu_indices(size)

    def add_block(number: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        (sums, log_likelihood), block = totals, _block(episodes, number, _EPISODES)
        keys = jax.random.fold_in(key, number)
        uniforms = uniform_at(keys, jnp.arange(_EPISODES))
        drawn, of_block = _draw_types(design, terms, block, uniforms)
        user = _once(jnp.column_stack([jnp.ones(_EPISODES), block.context.T, drawn]))
        products = _once(jnp.hstack([user[:, left] * user[:, right], user]))

        def add_pick(pick: Array, sums: Array) -> Array:
            row, weight = block.row[pick], block.weight[pick]
            places = _EPISODES * (3 * pick + 1) + jnp.arange(3 * _EPISODES).reshape(3, -1)
            logits = _once(jnp.sum(terms[row] * user, axis=1))
            if em:
                omega = _once(weight * _polya_gamma_mean(logits))[:, None]
            else:
                omega = _once(polya_gamma(uniform_at(keys, places), weight, logits))[:, None]
            kappa = (weight * block.sign[pick] / 2)[:, None]
            added = jnp.where(np.arange(products.shape[1]) < len(left), omega, kappa) * products
            return sums.at[row].add(added, mode="promise_in_bounds")

        return lax.fori_loop(0, block.length[0], add_pick, sums), log_likelihood + of_block

    blocks = -(-jnp.count_nonzero(episodes.length) // _EPISODES)
    nothing = jnp.zeros((len(terms), len(left) + size)), jnp.zeros(())
    sums, log_likelihood = kernel(lambda: lax.fori_loop(0, blocks, add_block, nothing))()
    return _Gaussians(sums.T[_pairs(size)], sums.T[len(left) :]), log_likelihood


def _draw_types(
    design: Design, terms: Array, block: _Episodes, uniforms: Array
) -> tuple[Array, Array]:
    """Return a type for each episode given its answers, and the episodes' log likelihood.

    Most of a sweep's time goes here, so the chances are in single precision.
    """
    cloud, known = jnp.asarray(design.cloud), 1 + design.contexts
    extended = jnp.column_stack([jnp.ones(len(cloud)), cloud]).astype(jnp.float32)
    zeros = jnp.zeros(_EPISODES, jnp.float32)

    def answer(pick: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (weights, total, log_likelihood), own = carry, terms[block.row[pick]].T
        level = own[0] + jnp.sum(own[1:known] * block.context, axis=0)
        signed = block.sign[pick] * jnp.vstack([level, own[known:]])
        signed, normaliser = _once((signed.astype(jnp.float32), 1 / total))

        def of_type(total: Array, one: tuple[Array, Array]) -> tuple[Array, Array]:
            traits, weight = one
            logit = sum((x * y for x, y in zip(traits, signed, strict=True)), zeros)
            weight *= normaliser * latent_types.chances(logit)
            return total + weight, weight

        total, weights = lax.scan(of_type, zeros, (extended, weights))
        return weights, total, log_likelihood + block.weight[pick] @ jnp.log(total)

    equal = jnp.ones((len(cloud), _EPISODES), jnp.float32), zeros + len(cloud), jnp.zeros(())
    weights, total, log_likelihood = lax.fori_loop(0, block.length[0], answer, equal)
    _, below = lax.scan(lambda total, weight: (total + weight,) * 2, zeros, weights[:-1])
    limit = _once((uniforms * total).astype(jnp.float32))
    return cloud[jnp.sum(below < limit, axis=0, dtype=jnp.int32)], log_likelihood


def polya_gamma(uniforms: Array, weight: Array, logit: Array) -> Array:
    """Return nearly PG(weight, logit), given three uniform numbers for each. Weights are up to 1.

    It is an infinite sum of Gamma variables. The first, which makes the tail, is drawn as an
    exponential one. An inverse Gaussian (Michael, Schucany and Haas, 1976) stands for the rest, so
    that the mean and the variance are exact.
    """
    z = jnp.maximum(jnp.abs(logit), 1e-2)
    tanh = jnp.tanh(z / 2)
    mean, variance = tanh / (2 * z), (tanh - z / 2 * (1 - tanh**2)) / (2 * z**3)
    first = 2 / (np.pi**2 + z**2)
    rest = mean - first
    relative = (variance - weight * first**2) / (jnp.maximum(weight, 1e-12) * rest**2)
    spread = relative * lax.erf_inv(2 * uniforms[0] - 1) ** 2
    root = 1 + spread + jnp.sqrt(spread * (2 + spread))
    multiple = jnp.where(uniforms[1] * (1 + root) < 1, root, 1 / root)
    return weight * (rest * multiple - first * jnp.log(uniforms[2]))


def _polya_gamma_mean(logit: Array) -> Array:
    z = jnp.maximum(jnp.abs(logit), 1e-2)
    return jnp.tanh(z / 2) / (2 * z)


def _draw_normals(
    design: Design, old: Parameters, gaussians: _Gaussians, blocks: Array, key: Array, em: bool
) -> Parameters:
    """Take step 2. All is drawn as the new value less `_OVER_RELAXATION` times the old one."""
    scales, (term, column) = old.scales * design.scales, design.places
    own_scales, size, typed = scales[:, OWN], len(scales), design.typed
    left, right = np.triu_indices(size)
    of_mean, of_noise = 1 - _OVER_RELAXATION, 0.0 if em else np.sqrt(1 - _OVER_RELAXATION**2)

    def integrate(number: Array, carry: tuple[list[Array], list[Array]]) -> tuple[list[Array], ...]:
        (precision, shift), (totals, kept) = _block(gaussians, number, _ITEMS), carry
        whitener = _whiteners(jnp.eye(size)[..., None] + _outer(own_scales)[..., None] * precision)
        scaled = whitener * own_scales[:, None]
        coupling, white = _once((_times(scaled, precision), jnp.sum(scaled * shift, axis=1)))
        remaining = _once((precision - _times(coupling.swapaxes(0, 1), coupling))[left, right])
        basis = lax.dynamic_slice_in_dim(design.basis, number * _ITEMS, _ITEMS)
        by_typed = (remaining[:, None] * basis[:, :typed].T).reshape(-1, _ITEMS)
        added = (
            by_typed @ basis[:, :typed],
            by_typed[: size * typed] @ basis[:, typed:],
            (basis[:, typed:].T * remaining[0]) @ basis[:, typed:],
            (shift - jnp.sum(coupling * white[:, None], axis=0)) @ basis,
        )
        pairs = zip(kept, (whitener, coupling, white), strict=True)
        kept = [lax.dynamic_update_slice_in_dim(x, y, number * _ITEMS, -1) for x, y in pairs]
        return [x + y for x, y in zip(totals, added, strict=True)], kept

    others = len(design.block) - typed
    shapes = (len(left) * typed, typed), (size * typed, others), (others,) * 2
    totals = [jnp.zeros(shape) for shape in (*shapes, (size, len(design.block)))]
    kept = [jnp.zeros_like(x) for x in (gaussians.precision, *gaussians)]
    (among, between, rest, shift), kept = lax.fori_loop(0, blocks, integrate, (totals, kept))

    among = among.reshape(-1, typed, typed)[_pairs(size)].swapaxes(1, 2).reshape(size * typed, -1)
    prior = scales[term, jnp.asarray(design.block)[column]]
    precision = _outer(prior) * jnp.block([[among, between], [between.T, rest]])
    keys = jax.random.split(key)
    noise = of_noise * normal(keys[0], len(term))
    weights = _gaussian(
        precision + jnp.eye(len(term)), of_mean * prior * shift[term, column], noise
    )
    shared = design.table(prior * weights)

    def draw_own(number: Array, own: Array) -> Array:
        whitener, coupling, white = _block(kept, number, _ITEMS)
        basis = lax.dynamic_slice_in_dim(design.basis, number * _ITEMS, _ITEMS)
        noise = of_noise * _normal(jax.random.fold_in(keys[1], number), white.shape)
        white = _once(of_mean * white - jnp.sum(coupling * (shared @ basis.T), axis=1) + noise)
        drawn = jnp.sum(whitener * white[:, None], axis=0).T
        return lax.dynamic_update_slice_in_dim(own, drawn, number * _ITEMS, 0)

    own = lax.fori_loop(0, blocks, draw_own, jnp.zeros_like(old.own))
    return Parameters(
        old.scales, weights + _OVER_RELAXATION * old.weights, own + _OVER_RELAXATION * old.own
    )


def _draw_scales(
    design: Design, old: Parameters, gaussians: _Gaussians, used: Array, blocks: Array, key: Array
) -> Parameters:
    """Take step 3. The first draw suits a part that is well known, and the second the others."""
    keys, shape = jax.random.split(key, 4), old.scales.shape
    in_part = (design.block == np.arange(OWN)[:, None]).astype(float)
    by_part = (design.table(old.weights)[:, None] * in_part).reshape(-1, len(design.block))

    def add_block(number: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
        precision, shift = _block(gaussians, number, _ITEMS)
        basis, own, real = (
            lax.dynamic_slice_in_dim(x, number * _ITEMS, _ITEMS).T
            for x in (design.basis, old.own, used)
        )
        parts = jnp.hstack([(by_part @ basis).reshape(len(own), OWN, -1), own[:, None]])
        parts = _once(parts * design.scales[..., None])
        added = (
            jnp.einsum("abkn,bln->akbl", parts[:, None] * precision[:, :, None], parts),
            jnp.sum(parts * shift[:, None], axis=-1),
            _normal(jax.random.fold_in(keys[0], number), own.shape) ** 2 @ real.astype(float),
        )
        return tuple(x + y for x, y in zip(totals, added, strict=True))

    totals = jnp.zeros(shape * 2), jnp.zeros(shape), jnp.zeros(len(old.scales))
    precision, shift, own_chi_square = lax.fori_loop(0, blocks, add_block, totals)

    # Centred: propose from the posterior under the prior 1 / scale, and accept by Metropolis.
    def squares(weights: Array, own: Array) -> Array:
        return jnp.column_stack([design.table(weights**2) @ in_part.T, own])

    chi_square = squares(normal(keys[1], len(old.weights)), own_chi_square)
    ratio = jnp.sqrt(squares(old.weights, used.astype(float) @ old.own**2) / chi_square)
    uniforms = uniform_at(keys[2], jnp.arange(3 * old.scales.size).reshape(3, *shape))
    odds = jnp.log(ratio) + log_half_t(ratio * old.scales) - log_half_t(old.scales)
    ratio = jnp.where((chi_square > 0) & (jnp.log(uniforms[0]) < odds), ratio, 1.0)

    # Non-centred: a t is a normal with a Gamma precision, so the signed scales are Gaussian.
    gamma = -jnp.log(uniforms[1] * uniforms[2])  # of the shape (FREEDOM + 1) / 2
    prior = 2 * gamma / (FREEDOM + (ratio * old.scales) ** 2)
    precision = precision.reshape(ratio.size, -1) / _outer(ratio.ravel()) + jnp.diag(prior.ravel())
    signed = _gaussian(precision, (shift / ratio).ravel(), normal(keys[3], ratio.size))
    signed = signed.reshape(shape)
    factor, (term, column) = jnp.sign(signed) / ratio, design.places
    weights = old.weights * factor[term, jnp.asarray(design.block)[column]]
    return Parameters(jnp.abs(signed), weights, old.own * factor[:, OWN])


def _gaussian(precision: Array, shift: Array, noise: Array) -> Array:
    """Return a draw with that precision, and the mean that it maps to `shift`."""
    root = lax.linalg.cholesky(precision, symmetrize_input=False)
    white = solve_triangular(root, shift, lower=True) + noise
    return solve_triangular(root, white, lower=True, trans="T")


def _whiteners(matrices: Array) -> Array:
    """Return the inverse of each Cholesky factor. LAPACK would take them one at a time."""
    rows = np.arange(len(matrices))[:, None]

    def eliminate(place: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, inverse = carry
        scale = lax.rsqrt(rest[place, place])
        below = jnp.where(rows > place, rest[place] * scale, 0)[:, None]
        row = inverse[place] * scale
        inverse = jnp.where((rows == place)[:, None], row, inverse - below * row)
        return rest - below * (rest[place] * scale), inverse

    identity = jnp.broadcast_to(jnp.eye(len(rows))[..., None], matrices.shape)
    return lax.fori_loop(0, len(rows), eliminate, (matrices, identity))[1]


def _times(left: Array, right: Array) -> Array:
    """Multiply matrices, of which there are many along the last axis."""
    return jnp.sum(left[:, :, None] * right, axis=1)


def _outer(vector: Array) -> Array:
    return vector[:, None] * vector


def _pairs(size: int) -> np.ndarray:
    """Return each entry's place in the upper triangle of a symmetric matrix."""
    (left, right), places = np.triu_indices(size), np.zeros((size, size), int)
    places[left, right] = places[right, left] = np.arange(len(left))
    return places


def _normal(key: Array, shape: tuple[int, ...]) -> Array:
    return normal(key, int(np.prod(shape))).reshape(shape)


def _padded(values: Array, size: int) -> Array:
    """Fill the last axis with zeros, to whole blocks."""
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % size)])


def _block(arrays: T, number: Array, size: int) -> T:
    return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, number * size, size, -1), arrays)
