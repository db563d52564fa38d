"""A model that was fitted to a history, and `fit` and `warm_start`, which take a user's log."""

import functools
import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_oasm.datasets.files import Source
from bayes_oasm.datasets.items import no_features, read_item_table, with_ids_as_index
from bayes_oasm.datasets.log import read_log
from bayes_oasm.datasets.read import Columns, Reading
from bayes_oasm.features import AnyTransform, check_transform
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.inference.nuts import NUTS
from bayes_oasm.inference.svi import SVI
from bayes_oasm.policies.bayesian import inference_for
from bayes_oasm.policies.policy import BasePolicy, check_policy
from bayes_oasm.policies.prepare import Prepared, check_scale
from bayes_oasm.posterior.checks import CHECKS, Finding, run_checks
from bayes_oasm.posterior.comparison import BASELINE, compare_models
from bayes_oasm.posterior.draws import PosteriorDraws, Sampling
from bayes_oasm.posterior.groups import ArvizData, Contents, as_arviz, posterior_data, within_memory
from bayes_oasm.posterior.history import History, Using
from bayes_oasm.posterior.saving import SavedFit, write_fit
from bayes_oasm.posterior.states import posterior_states
from bayes_oasm.protocols import States
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.component import snapshot
from bayes_oasm.runtime.status import recorded
from bayes_oasm.runtime.system import PathLike, as_path, replacing
from bayes_oasm.runtime.tracing import name_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rivals = Mapping[str, "Using | Fitted"]

_THROUGH_TIME = ("coefficients", "chances")
_TIMES, _ITEMS, _MOST_ITEMS = 8, 8, 24  # in a plot through time
_PATHS, _INTERVALS = 12, 30  # the most parameters in a plot through time, and in one of intervals


class Fitted:
    """A posterior given a log or a simulated run. Get one from `fit` or `Results.fit`."""

    def __init__(
        self,
        history: History,
        inference: Using,
        sampling: Sampling | None = None,
        *,
        new_features: bool = False,
    ) -> None:
        """Fit the history. Unlike a problem's or an agent's, `new_features` are yet unchecked."""
        if not len(history):
            raise ValueError("there is no answer to fit: every pick was skipped, or none was made")
        self._given, self.inference = history, snapshot(inference_for("using", inference))
        self.history = history = history.for_model(self.inference)
        with recorded() as warnings:
            if new_features:
                check_scale([self._prepared])
            sampling = sampling or Sampling()
            self.draws = PosteriorDraws.from_inference(self._prepared, history, sampling)
        self.warnings = [str(warning) for warning in warnings]
        if not np.isfinite(self.draws.points).all():
            raise ValueError(f"{self.name} cannot be fitted: some of its draws are NaN or infinite")

    def __repr__(self) -> str:
        return f"Fitted({self.name}, {self.history.size})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    @property
    def name(self) -> str:
        """What tables call the model, with its inference unless that is the usual one."""
        inference = name_of(self.inference)
        if (model := getattr(self.inference, "model", None)) is not None:
            return f"{inference} ({name_of(model)})"
        names = {Laplace: "logistic", NUTS: "logistic (NUTS)", SVI: "logistic (SVI)"}
        return names.get(type(self.inference), inference)

    @functools.cached_property
    def _prepared(self) -> Prepared:
        return self.history.prepare(self.inference)

    @float64()
    def save(self, path: PathLike) -> None:
        """Write a file with the draws, which `load` reads. A failure leaves the last one whole."""
        write_fit(as_path(path), SavedFit(self._given, self.inference, self.draws, self.warnings))

    @float64()
    def posterior(
        self,
        episode: int | Iterable[int] | None = None,
        *,
        leave_out: str = "answer",
        pointwise: bool | None = None,
        chains: int | None = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> ArvizData:
        """Return ArviZ data, with the groups and options of `Results.posterior`.

        By default the groups with an entry for each answer are left out, with a warning, where
        they would take over half a GiB. `chains`, `draws` and `seed` are those of the fit.
        """
        own = self.draws.sampling
        sampling = Sampling.from_arguments(
            own.chains if chains is None else chains,
            own.draws if draws is None else draws,
            own.seed if seed is None else seed,
            own.run,
        )
        contents = Contents.from_arguments(episode, self.history.last_episode, leave_out, pointwise)
        if sampling != own or contents.episodes != [self.history.last_episode]:
            return posterior_data(self.inference, self._given, sampling, contents)
        return as_arviz([self.draws], within_memory(self.draws.typed, self.history, own, contents))

    @float64()
    def summary(self, kind: str = "parameters") -> pd.DataFrame:
        """Return the mean, sd, median and 95% interval of the "parameters" or the "chances"."""
        checks.choice("kind", kind, ("parameters", "chances"))
        table = self.draws.chances() if kind == "chances" else self.draws.parameters()
        return table.drop(columns="truth")

    def check(self) -> pd.DataFrame:
        """Test the model against its own answers. It needs no true theta.

        Returns
        -------
        DataFrame
            A row for each of `items`, `dependence`, `picks`, `drift`, `prior` and `draws`. The
            columns are `passed`, `tested`, which is false if the answers or the inference do not
            allow that check, and `finding`, a sentence with the cure. `plot` draws each.
        """
        rows = [(one.passed, one.table is not None, one.sentence) for one in self.findings.values()]
        index = pd.Index(list(self.findings), name="check")
        return pd.DataFrame(rows, index, ["passed", "tested", "finding"])

    @functools.cached_property
    @float64()
    def findings(self) -> dict[str, Finding]:
        """Every check's outcome, with the table that its plot shows."""
        self.draws.require_predictions(f"{self.name} cannot be checked")
        return run_checks(self.draws)

    @float64()
    def plot(
        self,
        kind: str = "posterior",
        *,
        episodes: int | Iterable[int] | None = None,
        items: Hashable | Iterable[Hashable] | None = None,
    ) -> "Figure":
        """Draw a check, the parameters' intervals, or the posterior through time.

        Parameters
        ----------
        kind : str
            A row of `check`; "posterior"; "correlations", of the items' states across users, for a
            model with latent types; or, through time, "coefficients" or "chances".
        episodes : list of int, optional
            After which the model is fitted, for a plot through time. The default is up to eight.
        items : list of labels, optional
            Whose "chances" or "correlations" are shown. The default is the most picked.
        """
        import matplotlib.pyplot as plt

        from bayes_oasm.posterior.report import PLOTS

        checks.choice("kind", kind, ("posterior", "correlations", *CHECKS, *_THROUGH_TIME), "plot")
        if items is not None and kind not in ("chances", "correlations"):
            raise ValueError(f"items does not apply to the plot {kind!r}")
        if episodes is not None and kind not in _THROUGH_TIME:
            raise ValueError(f"episodes does not apply to the plot {kind!r}")
        if kind in CHECKS:
            if (table := self.findings[kind].table) is None:
                raise ValueError(f"there is no plot {kind!r}. {self.findings[kind].sentence}")
        elif kind in _THROUGH_TIME:
            shown = self._shown(items, _ITEMS) if kind == "chances" else None
            table = self._through_time(episodes, shown)
        elif kind == "correlations":
            table = self.draws.correlations(self._shown(items, _MOST_ITEMS))
        else:
            table = self.draws.parameters(_INTERVALS)
        if table.empty:
            raise ValueError(f'{self.name} gives no parameters, only chances: plot "chances"')
        figure = plt.figure(layout="constrained")
        PLOTS[kind](table, figure)
        return figure

    @float64()
    def compare(self, others: Rivals | None = None) -> pd.DataFrame:
        """Compare models by ArviZ's LOO, leaving out whole episodes.

        Parameters
        ----------
        others : dict from name to inference or `Fitted`, optional
            An inference is fitted to the same answers and features. The default is
            `Hierarchical()`, for up to 100,000 answers with fixed features.

        Returns
        -------
        DataFrame
            A row for this model, the others and one without features, best first. `elpd` is the
            expected log probability of as many new episodes, and `difference` its distance from
            the best; both have standard errors (`_se`). `unreliable` is the share of episodes whose
            Pareto k is above 0.7.
        """
        return compare_models({name: fit.draws for name, fit in with_rivals(self, others).items()})

    @float64()
    def states(self) -> States:
        """Return simulated users for a `Problem`. Each run's world is one posterior draw."""
        if self.history.policy_features.reads_answers(self.history.setup.context):
            raise ValueError(
                "this model's chances depend on what was picked before, so it describes no user "
                "whom every policy could meet. For dependent states fit bo.Hierarchical()"
            )
        return posterior_states(self.draws, self.name)

    @float64()
    def report(self, path: PathLike, others: Rivals | None = None) -> None:
        """Write one HTML page with the posterior, the checks and `compare(others)`."""
        from bayes_oasm.posterior.report import FitReport

        with replacing(as_path(path)) as temporary:
            report = FitReport(with_rivals(self, others), self.history.facts)
            temporary.write_bytes(report.document().page().encode())

    @float64()
    def _repr_html_(self) -> str:
        from bayes_oasm.posterior.report import overview

        return overview(self.name, self.draws).view()

    def _through_time(
        self, episodes: int | Iterable[int] | None, items: list[int] | None
    ) -> pd.DataFrame:
        """Summarise these items' chances, or else a few parameters, `after` several episodes."""
        last, sampling, tables = self.history.last_episode, self.draws.sampling, []
        if episodes is None:
            first = min(max(last / 300, 1), last)
            episodes = np.rint(np.geomspace(first, last, _TIMES)).astype(int)
        given = checks.one_or_more("episodes", episodes)
        for episode in sorted({checks.integer("episodes", one, 1, last) for one in given}):
            draws = self.draws
            if episode < last:
                earlier = self.history.after(episode)
                draws = PosteriorDraws.from_inference(self._prepared, earlier, sampling)
            table = draws.parameters(_PATHS) if items is None else draws.chances(items)
            tables.append(table.assign(after=episode))
        return pd.concat(tables)

    def _shown(self, items: Hashable | Iterable[Hashable] | None, count: int) -> list[int]:
        """Return the positions of the items with these labels, or else of the most picked."""
        if items is None:
            return self.history.most_picked(count)
        labels = self.history.item_labels.tolist()
        places = {label: place for place, label in enumerate(labels)}
        wanted = list(dict.fromkeys(checks.one_or_more("items", items)))
        if unknown := [item for item in wanted if item not in places]:
            raise ValueError(f"items: there is no item {unknown[0]!r}; one is {labels[0]!r}")
        if len(wanted) > _MOST_ITEMS:
            raise ValueError(
                f"items has {len(wanted)} labels, and a plot has room for {_MOST_ITEMS}"
            )
        return [places[item] for item in wanted]


def restored(saved: SavedFit) -> Fitted:
    """Return the fit that was read from a file."""
    fitted = Fitted.__new__(Fitted)
    vars(fitted).update(
        _given=saved.given,
        history=saved.draws.history,
        inference=saved.inference,
        draws=saved.draws,
        warnings=saved.warnings,
    )
    return fitted


def with_rivals(own: Fitted, others: Rivals | None) -> dict[str, Fitted]:
    """Return the fit and its rivals by name. An inference is fitted to the same history."""
    if others is None:
        wanted = own.history.suits_hierarchical and own.name != "Hierarchical"
        others = {"Hierarchical": Hierarchical()} if wanted else {}
    if not isinstance(others, Mapping) or not all(isinstance(name, str) for name in others):
        raise ValueError(
            f'others must be a dict by name, such as {{"types": bo.Hierarchical()}}, not {others!r}'
        )
    fits = {}
    for name, other in others.items():
        if name == BASELINE:
            raise ValueError(f"others: the name {name!r} is taken by the model without features")
        if isinstance(other, Fitted):
            fits[name] = other
        else:
            inference = inference_for(f"others[{name!r}], if it is not from bo.fit,", other)
            fits[name] = Fitted(own._given, inference, own.draws.sampling)  # noqa: SLF001
    if own in fits.values():
        return fits
    name = own.name
    while name in fits:
        name += "'"
    return {name: own} | fits


@float64()
def fit(
    log: Source,
    features: ArrayLike | Source | None = None,
    using: Using | None = None,
    columns: Columns | None = None,
    *,
    intercept: bool = True,
    transform: AnyTransform = None,
    contexts: ArrayLike | None = None,
    chains: int = 4,
    draws: int = 500,
    seed: int = 0,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Fitted:
    """Fit a model to a log of real episodes.

    Parameters
    ----------
    log : DataFrame, str or Path
        A row for each pick, with the columns `item` and `state`. A blank state is a skip, which is
        left out. Rows with the same `episode` and
        `user` are one visit's, in the order of `pick`, or of `time`, or else as they stand. Without
        episodes, each row is one. A row with a `count` stands for so many answers.
    features : array, DataFrame, str or Path, optional
        A row for each item, as `datasets.tables` reads them. The log's items are their ids: those
        in a column such as "id", or else a DataFrame's index or an array's positions. Without
        features, the items are those of the log.
    using : Laplace, NUTS, SVI, Hierarchical or an Inference of your own, optional
        The default is `Laplace()`, or without features `Hierarchical()`. A NumPyro model alone
        stands for `NUTS(model=)`.
    columns : dict, optional
        The log's column for each of the roles above, by name or by position from 0. None says that
        no column has that role.
    intercept : bool
        Whether the logistic model gets a last feature named "intercept", unless up to five
        features add up to a constant. A NumPyro model of your own declares its own.
    transform : optional
        As for `Policy`. `AdaptiveFeatures(dependence=False)` scales the features.
    contexts : array or DataFrame, shape (episodes, c), optional
        What is known of each user, for `Hierarchical` or for a transform's `seen.context`. A
        DataFrame is indexed by the episodes' ids.
    chains, draws, seed : int
        `draws` is per chain.
    encoding, decimal : str, optional
        Of text files, as for `datasets.ratings`.
    """
    default = Hierarchical() if features is None else Laplace()
    using = inference_for("using", default if using is None else using)
    check_transform(transform)
    sampling, of_features = Sampling.from_arguments(chains, draws, seed), list[str]()
    read = read_log(log, columns=columns, contexts=contexts, encoding=encoding, decimal=decimal)
    reading = Reading(encoding=encoding, decimal=decimal)
    if features is None:
        features = no_features(read.ids)
    elif isinstance(features, str | os.PathLike):
        features, _, _, of_features, _ = read_item_table(features, reading)
    elif isinstance(features, pd.DataFrame):
        features, of_features = with_ids_as_index(features, read.ids, reading)
    values = checks.real_array("features", features, ("item", "column"))
    items, names = (checks.labels_of("features", features, axis) for axis in (0, 1))
    read = read.for_items(range(len(values)) if items is None else items)
    history = History.from_log_alone(read, values, transform, None, sampling.seed)
    history = replace(history, wants_intercept=checks.flag("intercept", intercept))
    about = f"{len(np.unique(history.items)):,} of the {counted(len(read.ids), 'item')}"
    facts = (
        f"Log: {history.size} from {read.source}, about {about}, with "
        f"{100 * history.hits.mean():.3g}% hits",
        *history.skip_facts,
        f"Columns of the log: {read.columns}",
        *of_features,
    )
    of_contexts = None if contexts is None else checks.labels_of("contexts", contexts, 1)
    history = replace(history.labelled(transform, items, names, of_contexts), facts=facts)
    return Fitted(history, using, sampling, new_features=True)


def warm_start(
    policy: BasePolicy,
    log: Source,
    columns: Columns | None = None,
    *,
    contexts: ArrayLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> BasePolicy:
    """Return the policy that learns a log before its first episode, for `compare` or an `Agent`.

    Its inference sees the log's answers. t still starts from 1, and an `Index` gets no `update` for
    them. The other arguments are those of `fit`.
    """
    check_policy("policy", policy)
    if policy.starting_log is not None:
        raise ValueError("policy already starts from a log. Join the two logs into one table")
    read = read_log(log, columns=columns, contexts=contexts, encoding=encoding, decimal=decimal)
    return policy.starting_from(read)
