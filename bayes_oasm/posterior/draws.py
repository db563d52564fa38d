"""Draws from the posterior given a history: how they are made, and what they say and predict."""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from scipy.special import expit, logit

from bayes_oasm.inference.bayesian import BayesianInference, ModelDraws, check_site_names
from bayes_oasm.inference.beliefs import has_parameter_draws
from bayes_oasm.inference.glm import GLM
from bayes_oasm.inference.hierarchical.model import HierarchicalModel
from bayes_oasm.inference.latent_types import TypedPredictor
from bayes_oasm.inference.model import HasPrior, Model, Predictor, at_each
from bayes_oasm.observations import Batch, Numbers
from bayes_oasm.policies.prepare import Prepared, method_of
from bayes_oasm.posterior.diagnostics import unconverged
from bayes_oasm.posterior.history import History
from bayes_oasm.posterior.replay import Replay
from bayes_oasm.protocols import Inference, inherited_method_applies
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats, Integers, Labels
from bayes_oasm.runtime.compiler import TRACING
from bayes_oasm.runtime.component import overrides
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import NumericalWarning, warn
from bayes_oasm.runtime.system import require_memory
from bayes_oasm.runtime.tracing import MissingCode, name_of

_MOST_CHAINS, MOST_DRAWS = 1000, 10**6
_MOST_REPEATS = 4  # of each distinct draw, before a warning
_LEADING = {"theta": 0, "coefficient": 0, "intercept": 1}  # sites, in a summary
_MOST_DIAGNOSED = 500  # items
_MOST_NUMBERS = 10_000_000  # in the predictions of one chunk of draws


class Sampling(NamedTuple):
    """How many draws to make, and from which key."""

    chains: int = 4
    draws: int = 500
    seed: int = 0
    run: int = 0

    @classmethod
    def from_arguments(cls, chains: int, draws: int, seed: int, run: int = 0) -> Self:
        """Check a user's numbers."""
        chains = checks.integer("chains", chains, 1, _MOST_CHAINS)
        draws = checks.integer("draws", draws, 1, MOST_DRAWS)
        return cls(chains, draws, checks.seed(seed), run)

    @property
    def key(self) -> Array:
        return RunKeys.from_seed(self.seed, self.run).posterior()

    def random(self, *purpose: int) -> np.random.Generator:
        """Return a generator for draws that are made on the host."""
        return np.random.default_rng([self.seed, self.run, *purpose])


class AnswerLogits(NamedTuple):
    """Logits at each point, and which of their columns belongs to each answer."""

    logits: Floats
    columns: Numbers


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    """Points of shape (chains, draws, size). Without a model they are the items' chances."""

    history: History
    sampling: Sampling
    model: Predictor | None
    points: Floats
    statistics: dict[str, Numbers]
    prior: HasPrior | None  # the model whose prior they rest on, if the inference declares it
    # Draws that were loaded without the user's model have only what that model said of them.
    missing: MissingCode | None = None
    saved_sites: dict[str, Floats] | None = None

    @classmethod
    def from_inference(cls, prepared: Prepared, history: History, sampling: Sampling) -> Self:
        """Return the inference's own sample, or else draws from its belief after all answers."""
        inference = prepared.policy.inference
        check_site_names(inference)
        count, (items, width) = sampling.chains * sampling.draws, history.at_first_pick.shape
        size = 8 * items if inference.reads_episodes else width
        require_memory(f"{count:,} draws", 40 * count * (size + 10))
        drawn = _by_sample(prepared, history, sampling) or _by_belief(prepared, history, sampling)
        _warn_of_failures(name_of(inference), drawn)
        prior = prior_of(inference, drawn.model)
        if isinstance(model := drawn.model, HierarchicalModel):
            some = np.unique(np.linspace(0, items - 1, _MOST_DIAGNOSED).astype(np.int32))
            logits = model.logits_on_host(drawn.points, history.at_first_pick[some], some)
            if fault := unconverged(logits):
                cure = "Take more draws before you rely on the ends of an interval"
                warn(f"posterior: the chains have not converged: {fault}. {cure}", NumericalWarning)
        return cls(history, sampling, drawn.model, drawn.points, drawn.statistics, prior)

    @property
    def typed(self) -> bool:
        """Whether the model has latent types."""
        return isinstance(self.model, TypedPredictor)

    @property
    def predicts_answers(self) -> bool:
        """Whether it has each answer's chance. Without a model it lacks those at later picks."""
        return self.model is not None or (self.history.features is None and not self.missing)

    def require_predictions(self, refusal: str) -> None:
        """Raise unless it has each answer's chance."""
        if self.missing:
            raise self.missing.error()
        if not self.predicts_answers:
            raise ValueError(
                f"{refusal}: it draws only chances at a first pick, and the features change. Give "
                "it a `sample` method, or pass using=bo.Laplace()"
            )

    @property
    def pooled(self) -> Floats:
        """The points of all chains, of shape (draws, size)."""
        return self.points.reshape(-1, self.points.shape[-1])

    def thinned(self, most: int) -> Floats:
        """Return at most so many of the `pooled` points."""
        points = self.pooled
        return points[np.linspace(0, len(points) - 1, min(most, len(points))).astype(int)]

    def parameters(self, most: int = 10_000) -> pd.DataFrame:
        """Summarise the first parameters, the features' and then small sites', with the truth."""
        sites, history = self.sites(), self.history
        if isinstance(self.model, HierarchicalModel):
            sites.pop("loading", None)  # which means nothing alone
        axes = self.axes(sites)

        def entries() -> Iterator[tuple[str, Floats]]:
            for site in sorted(sites, key=lambda name: (_LEADING.get(name, 2), sites[name].size)):
                for place in np.ndindex(sites[site].shape[2:]):
                    pairs = zip(axes[site].values(), place, strict=True)
                    inner = ", ".join(str(labels[at]) for labels, at in pairs)
                    yield f"{site}[{inner}]" if place else site, sites[site][:, :, *place].ravel()

        found = dict(itertools.islice(entries(), most))
        values = np.reshape([*found.values()], (len(found), len(self.pooled))).T
        table = _summary(values, pd.Index(list(found), name="parameter"))
        if history.true_theta is None:
            return table.assign(truth=np.nan)
        names = [f"theta[{label}]" for label in history.feature_labels]
        return table.assign(truth=pd.Series(history.true_theta, names).reindex(table.index))

    def chances(self, items: Sequence[int] | None = None) -> pd.DataFrame:
        """Summarise all items' chances, or those at these positions, with answers and the truth."""
        history, count = self.history, len(self.history.at_first_pick)
        shown = np.arange(count) if items is None else np.asarray(items)
        logits = self.item_logits(self.thinned(max(200, _MOST_NUMBERS // count)))
        table = _summary(expit(logits[:, shown]), pd.Index(history.item_labels[shown], name="item"))
        return table.assign(
            answers=np.bincount(history.items, minlength=count)[shown],
            hits=np.bincount(history.items, history.hits, count)[shown].astype(int),
            truth=np.nan if history.true_chance is None else history.true_chance[shown],
        )

    def correlations(self, items: Sequence[int]) -> pd.DataFrame:
        """Return the correlations of these items' states across users, given latent types."""
        if not isinstance(model := self.model, TypedPredictor):
            raise ValueError("items go together only by latent types: fit bo.Hierarchical()")
        shown, points = np.asarray(items, np.int32), self.thinned(200)
        features = self.history.at_first_pick[shown]
        by_type = expit(at_each(type(model).type_logits, model, points, features.T, shown))
        deviations, chance = (
            by_type - by_type.mean(axis=2, keepdims=True),
            by_type.mean(axis=(0, 2)),
        )
        covariances = np.einsum("dit,djt->ij", deviations, deviations) / by_type[:, 0].size
        values = covariances / np.sqrt(np.outer(*[chance * (1 - chance)] * 2))
        np.fill_diagonal(values, 1)
        return pd.DataFrame(values, *[self.history.item_labels[shown]] * 2)

    def sites(self) -> dict[str, Floats]:
        """Return the draws of the model's latent and deterministic sites."""
        if self.model is None:
            return self.saved_sites or {}
        return self.model.sites_on_host(self.points, self.history.at_first_pick)

    def axes(self, sites: Mapping[str, Floats]) -> dict[str, dict[str, Labels]]:
        """Return the labels along each site's own axes, none of which is named like a site."""
        items, features = self.history.item_labels, self.history.feature_labels
        ambiguous, axes = len(items) == len(features), {}
        for site, values in sites.items():
            shape = values.shape[2:]
            own = [(f"{site}_dim_{number}", np.arange(size)) for number, size in enumerate(shape)]
            of_features = site in ("theta", "coefficient")
            starts_by_item = self.typed and not of_features and shape[:1] == items.shape
            if site == "chance" or starts_by_item or (shape == items.shape and not ambiguous):
                own[0] = "candidate", items
            elif shape == features.shape and (of_features or not ambiguous):
                own[0] = "feature", features
            if site == "context_effect" and shape[1:] == self.history.context_labels.shape:
                own[1] = "context", self.history.context_labels
            axes[site] = {unused(name, sites): labels for name, labels in own}
        return axes

    def item_logits(self, points: Floats) -> Floats:
        """Return the logit of each item's chance at a first pick, at each point."""
        if self.model is None:
            return logit(points)
        return self.model.logits_on_host(points, self.history.at_first_pick)

    def answer_logits(self, points: Floats, history: History) -> AnswerLogits:
        """Predict these answers. With latent types, each is given its episode's earlier ones."""
        if isinstance(model := self.model, TypedPredictor):
            plain = history if history.weights is None else replace(history, weights=None)
            episodes, columns = _distinct(plain)
            logits = model.answer_logits_on_host(points, history.at_first_pick, episodes)
            return AnswerLogits(logits, columns)
        if model is None or history.features is None:
            return AnswerLogits(self.item_logits(points), history.items)
        logits = model.logits_on_host(points, history.features, history.items)
        return AnswerLogits(logits, np.arange(len(history)))

    def in_chunks(self, points: Floats, history: History) -> Iterator[AnswerLogits]:
        """Yield `answer_logits` for a few of the points (draws, size) at a time."""
        for some in _chunks(points, max(len(history.at_first_pick), len(history))):
            yield self.answer_logits(some, history)

    def simulated_logits(self, random: np.random.Generator) -> AnswerLogits:
        """Predict for new users who are asked the same items, and whose type is drawn."""
        model, history = self.model, self.history
        if not isinstance(model, TypedPredictor):
            return self.answer_logits(self.points, history)
        episodes, parts = history.places // history.setup.budget, []
        features, items, columns = history.at_first_pick, None, history.items
        if history.features is not None:
            features, items, columns = history.features, history.items, np.arange(len(history))
        for some in _chunks(self.pooled, 64 * len(features)):
            logits = at_each(type(model).type_logits, model, some, features.T, items)
            types = random.integers(logits.shape[-1], size=(len(some), episodes[-1] + 1))
            places = columns * logits.shape[-1] + types.take(episodes, axis=1)
            parts.append(np.take_along_axis(logits.reshape(len(some), -1), places, axis=1))
        logits = np.concatenate(parts).reshape(*self.points.shape[:2], -1)
        return AnswerLogits(logits, np.arange(len(history)))

    def prior_draws(self, random: np.random.Generator) -> Self | None:
        """Return as many draws from the prior, if it is known and can be drawn from."""
        if self.prior is None:
            return None
        count, size = self.pooled.shape
        if (points := self.prior.prior_points(random, count, size)) is None:
            return None
        return replace(
            self, model=self.prior, points=points.reshape(self.points.shape), statistics={}
        )


def unused(name: str, taken: Container[str]) -> str:
    """Return the name, with as many underscores after it as make it free."""
    return unused(f"{name}_", taken) if name in taken else name


def _distinct(history: History) -> tuple[Batch, Integers]:
    """Return the episodes without repeats, of which a policy has many, and each answer's place."""
    batches = history.batches()
    if batches.features is not None:
        return batches, np.arange(len(history))
    codes = (2 * batches.item + batches.wins + 1) * batches.pulls
    _, first, kind = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    lengths = np.count_nonzero(codes[first], axis=1)
    episode, pick = np.divmod(history.places, history.setup.budget)
    places = (np.cumsum(lengths) - lengths)[kind.ravel()[episode]] + pick
    return jax.tree.map(lambda values: values[first], batches), places


def _by_sample(prepared: Prepared, history: History, sampling: Sampling) -> ModelDraws | None:
    inference, setup = prepared.policy.inference, prepared.setup
    if not inherited_method_applies(inference, "sample"):
        return None
    answers = history.by_episode() if inference.reads_episodes else history.observations()
    method = method_of(inference, "sample")
    sample = method if overrides(inference, ["sample"]) else inference.sample
    answers, key = jax.device_put(answers), sampling.key
    with TRACING:
        found = sample(answers, setup, key, sampling.chains, sampling.draws)
    if found is None or isinstance(found, ModelDraws):
        return found
    points, statistics = found if isinstance(found, tuple) else (found, {})
    model = inference.prepared_model if isinstance(inference, BayesianInference) else GLM(1.0)
    shape = sampling.chains, sampling.draws, len(model.start(setup.features.shape[1]).mode)
    points = method.numbers(points, shape, "draws of the model's parameters")
    return ModelDraws(model, np.asarray(points), jax.device_get(statistics))


def _by_belief(prepared: Prepared, history: History, sampling: Sampling) -> ModelDraws:
    if history.last_state is None:
        replay = Replay(prepared, history, RunKeys.from_seed(history.seed, sampling.run))
        state, _ = replay.after(replay.episodes)
    else:
        state = history.last_state()
    inference, count, model = prepared.policy.inference, sampling.chains * sampling.draws, None
    with TRACING:
        features = jnp.asarray(history.at_first_pick)
        belief = inference.belief(state.inference, features, state.observations)
        if has_parameter_draws(belief):
            model, points = belief.model, belief.sample_points(sampling.key, count)
        elif hasattr(belief, "draw"):
            points = lax.map(belief.draw, jax.random.split(sampling.key, count))
        else:
            raise ValueError(
                f"{name_of(inference)} has no posterior to inspect, since it defines no `sample` "
                "and its belief offers no `draw`. Pass using=bo.NUTS() to fit the logistic model "
                "to the same answers"
            )
    by_chain = np.asarray(points, float).reshape(sampling.chains, sampling.draws, -1)
    return ModelDraws(model, by_chain, {})


def prior_of(inference: Inference, model: Predictor | None) -> HasPrior | None:
    """Return the model whose prior draws of that model rest on, if the inference declares it."""
    if isinstance(model, HierarchicalModel):
        return model
    if isinstance(inference, BayesianInference) and isinstance(model, Model):
        return inference.prepared_model
    return None


def _warn_of_failures(name: str, drawn: ModelDraws) -> None:
    flat = drawn.points.reshape(-1, drawn.points.shape[-1])
    if divergences := np.sum(drawn.statistics.get("diverging", 0)):
        warn(
            f"posterior: {divergences} of {len(flat)} {name} transitions diverged, so the draws "
            "may be biased",
            NumericalWarning,
        )
    if not np.isfinite(flat).all():
        warn(f"posterior: some draws of {name} are NaN or infinite", NumericalWarning)
    elif len(flat) > _MOST_REPEATS * (distinct := len({row.tobytes() for row in flat})):
        warn(
            f"posterior: only {distinct} of the {len(flat)} draws of {name} are distinct, so "
            "ArviZ will overstate their effective number. Ask for fewer draws, keep more in the "
            "inference's state, or give it a `sample` method",
            NumericalWarning,
        )


def _summary(values: Floats, index: pd.Index) -> pd.DataFrame:
    """Return a row for each column of draws."""
    low, median, high = np.quantile(values, [0.025, 0.5, 0.975], axis=0)
    moments = {"mean": values.mean(axis=0), "sd": values.std(axis=0)}
    return pd.DataFrame(moments | {"low": low, "median": median, "high": high}, index)


def _chunks(points: Floats, size: int) -> list[Floats]:
    return np.array_split(points, min(len(points), -(-len(points) * size // _MOST_NUMBERS)))
