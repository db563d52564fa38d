"""One model's sample given one history, and all that is worked out from it."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_oasm.features import AnyTransform, PolicyFeatures, column_names
from bayes_oasm.inference.bayesian import BayesianInference
from bayes_oasm.observations import Log
from bayes_oasm.policies.prepare import check_scale, prepare_inference
from bayes_oasm.posterior import summary
from bayes_oasm.posterior.checks import Finding, draws_check, predictive_checks, prior_check
from bayes_oasm.posterior.draws import PosteriorLabels, PosteriorRequest, Refit
from bayes_oasm.posterior.history import AnswerHistory, warn_of_split_episodes
from bayes_oasm.posterior.sample import Sample
from bayes_oasm.posterior.states import posterior_states
from bayes_oasm.protocols import Inference, Setup, States
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats, Labels
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.random import RunKeys
from bayes_oasm.runtime.status import recorded
from bayes_oasm.runtime.tracing import name_of

_MOST_PICKS = 50  # that a model takes as one user's, since an episode costs their square
_MOST_HIERARCHICAL = 100_000  # answers, past which that model is fitted only on request
_MOST_PATHS, _TIMES = 8, 8


class Truth(NamedTuple):
    """What a simulation knows of the items' chances and of theta."""

    chance: Floats | None = None
    theta: Floats | None = None


@dataclass(frozen=True)
class ModelFit:
    """A sample, with what it was made from and the warnings that it raised."""

    refit: Refit
    sample: Sample
    name: str
    warnings: list[str]
    truth: Truth

    @classmethod
    def from_refit(
        cls, refit: Refit, inference: Inference, truth: Truth | None = None
    ) -> "ModelFit":
        """Fit the history. `inference` is the one that was prepared."""
        model = inference.model if isinstance(inference, BayesianInference) else None
        name = name_of(inference) + (f" ({name_of(model)})" if model else "")
        with recorded() as warnings:
            warn_of_split_episodes(refit.prepared, refit.history)
            sample = refit.sample()
        if not np.isfinite(sample.points).all():
            raise ValueError(f"{name} cannot be fitted: some of its draws are NaN or infinite")
        return cls(refit, sample, name, [*map(str, warnings)], truth or Truth())

    @classmethod
    def from_log(
        cls,
        log: Log,
        features: Floats,
        inference: Inference,
        request: PosteriorRequest,
        transform: AnyTransform = None,
        budget: int | None = None,
        labels: tuple[Labels | None, Labels | None] = (None, None),
    ) -> "ModelFit":
        """Fit a log whose items are rows of `features`. `labels` are the rows' and the columns'."""
        longest = int(log.pick.max()) + 1
        budget = budget or min(longest, _MOST_PICKS, len(features))
        setup = Setup(features, budget, log.episodes, log.contexts)
        transformed = PolicyFeatures.from_transform(transform, features, budget, setup.context)
        prepared = prepare_inference(inference, setup, transformed)
        history = AnswerHistory.from_log(log, transformed, budget)
        items, columns = (
            np.arange(n) if x is None else x for x, n in zip(labels, features.shape, strict=True)
        )
        contexts = range(0 if log.contexts is None else log.contexts.shape[1])
        named = PosteriorLabels(
            items,
            column_names(transform, history.at_first_pick.shape[1], columns, contexts),
            {"episode": log.episode + 1, "pick": log.pick + 1},
        )
        refit = Refit(prepared, history, named, request, RunKeys.from_seed(request.seed, 0))
        with recorded() as warnings:
            check_scale([prepared])
        fit = cls.from_refit(refit, inference)
        return replace(fit, warnings=[*map(str, warnings), *fit.warnings])

    def rival(self, inference: Inference) -> "ModelFit":
        """Return another inference's fit to the same answers and features."""
        own = self.refit.prepared
        refit = replace(self.refit, prepared=prepare_inference(inference, own.setup, own.features))
        return self.from_refit(refit, inference)

    @property
    def size(self) -> str:
        answers, episodes = len(self.refit.history.items), len(self.refit.starts)
        return f"{counted(answers, 'answer')} in {counted(episodes, 'episode')}"

    @property
    def suits_hierarchical(self) -> bool:
        """Whether `Hierarchical` can be fitted to the same history in little time."""
        history = self.refit.history
        return history.features is None and len(history.items) <= _MOST_HIERARCHICAL

    @functools.cached_property
    @float64()
    def findings(self) -> dict[str, Finding]:
        """Every check's outcome."""
        self.require_predictions("checked")
        return predictive_checks(self.refit, self.sample) | {
            "prior": prior_check(self.sample, self.refit.request.random(4)),
            "draws": draws_check(self.sample),
        }

    def check_table(self) -> pd.DataFrame:
        """Return a row for each check."""
        rows = [(x.passed, x.table is not None, x.sentence) for x in self.findings.values()]
        index = pd.Index(list(self.findings), name="check")
        return pd.DataFrame(rows, index, ["passed", "tested", "finding"])

    def require_predictions(self, purpose: str) -> None:
        """Raise unless the sample gives each answer's chance."""
        if not self.sample.predicts_answers:
            raise ValueError(
                f"{self.name} cannot be {purpose}: it draws only chances at a first pick, and the "
                "features change. Give it a `sample` method, or pass using=bo.Laplace()"
            )

    def states(self) -> States:
        """Return states whose `oracle` gives the model's chances, given an episode's answers."""
        self.require_predictions("simulated")
        return posterior_states(self.refit, self.sample, self.name)

    def parameters(self, most: int) -> pd.DataFrame:
        """Return the first parameters' summary, with the `truth` if it is known."""
        return self._with_theta(summary.parameters(self.refit, self.sample, most))

    def through_time(self, of_items: bool, episodes: Any, items: Any) -> pd.DataFrame:
        """Return a few parameters' or items' summaries, `after` each of several episodes."""
        last, shown = self.refit.episodes, self._positions(items)
        if episodes is None:
            episodes = np.rint(np.geomspace(min(max(last / 300, 1), last), last, _TIMES)).astype(
                int
            )
        listed, parts = checks.one_or_more("episodes", episodes), []
        for count in sorted({checks.integer("episodes", x, 1, last) for x in listed}):
            refit = self.refit.first(count)
            sample = self.sample if count == last else refit.sample()
            if of_items:
                truth = np.nan if self.truth.chance is None else self.truth.chance[shown]
                table = summary.chances(refit, sample, shown).assign(truth=truth)
            else:
                table = self._with_theta(summary.parameters(refit, sample, 12))
            parts.append(table.assign(after=count))
        return pd.concat(parts)

    def _with_theta(self, table: pd.DataFrame) -> pd.DataFrame:
        values = () if self.truth.theta is None else self.truth.theta
        pairs = zip(self.refit.labels.features, values, strict=False)
        truth = pd.Series({f"theta[{label}]": value for label, value in pairs}, dtype=float)
        return table.assign(truth=truth.reindex(table.index))

    def _positions(self, items: Any) -> list[int]:
        if items is None:
            counts = np.bincount(self.refit.history.items)
            return np.argsort(-counts, kind="stable")[:_MOST_PATHS].tolist()
        labels = self.refit.labels.items.tolist()
        places = {label: place for place, label in enumerate(labels)}
        wanted = list(dict.fromkeys(checks.one_or_more("items", items)))
        if unknown := [item for item in wanted if item not in places]:
            raise ValueError(f"items: there is no item {unknown[0]!r}; one is {labels[0]!r}")
        if len(wanted) > 24:
            raise ValueError(f"items has {len(wanted)} labels, and a plot has room for 24")
        return [places[item] for item in wanted]
