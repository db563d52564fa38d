"""A model that was fitted to a log or a run, and `fit` and `warm_start`, which take a log."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_oasm.datasets.files import Source
from bayes_oasm.datasets.log import read_features, read_log
from bayes_oasm.datasets.read import Columns
from bayes_oasm.features import AnyTransform, check_transform
from bayes_oasm.inference.hierarchical.inference import Hierarchical
from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.observations import Log
from bayes_oasm.policies.bayesian import inference_for
from bayes_oasm.policies.policy import BasePolicy, check_policy
from bayes_oasm.posterior import summary
from bayes_oasm.posterior.comparison import BASELINE, compare_models
from bayes_oasm.posterior.draws import PosteriorRequest
from bayes_oasm.posterior.groups import Contents, pointwise_bytes, posterior_data
from bayes_oasm.posterior.model_fit import ModelFit
from bayes_oasm.posterior.report import Report
from bayes_oasm.protocols import States
from bayes_oasm.reporting.text import counted
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.component import snapshot
from bayes_oasm.runtime.status import warn
from bayes_oasm.runtime.system import PathLike, as_path, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHECKS = ("items", "dependence", "picks", "drift", "prior", "draws")
_THROUGH_TIME = ("coefficients", "chances")
_MOST_POINTWISE = 2**29  # bytes
_MOST_SHOWN = 30  # parameters


class Fitted:
    """A posterior given a log or a simulated run. Get one from `fit` or `Results.fit`."""

    def __init__(self, fit: ModelFit, facts: list[str]) -> None:
        self.__setstate__((fit, facts))

    def __getstate__(self) -> tuple[ModelFit, list[str]]:
        return self._fit, self._facts

    def __setstate__(self, state: tuple[ModelFit, list[str]]) -> None:
        self._fit, self._facts = state

    def __repr__(self) -> str:
        return f"Fitted({self._fit.name}, {self._fit.size})"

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
    ) -> Any:
        """Return ArviZ data, with the groups and options of `Results.posterior`.

        By default the groups with an entry for each answer are left out, with a warning, where
        they would take over half a GiB. `chains`, `draws` and `seed` are those of the fit.
        """
        own, given = self._fit.refit.request, (chains, draws, seed)
        sizes: Any = (old if new is None else new for old, new in zip(own, given, strict=False))
        refit = replace(
            self._fit.refit, request=PosteriorRequest.from_arguments(*[*sizes, own.run])
        )
        wanted = True if pointwise is None else pointwise
        contents = Contents.from_arguments(episode, refit.episodes, leave_out, wanted)
        if pointwise is None:
            draws_in_all = np.prod(refit.request[:2]) * len(contents.counts)
            size = pointwise_bytes(refit.first(contents.counts[-1])) * draws_in_all
            if size > _MOST_POINTWISE:
                contents = contents._replace(pointwise=False)
                warn(
                    "posterior: the log likelihood and the predictive groups are left out, since "
                    f"they would take {size / 2**30:.1f} GiB. check() and compare() need neither. "
                    "Pass pointwise=True to have them, or pointwise=False to silence this",
                    UserWarning,
                )
        fitted = self._fit.sample if refit.request == own else None
        return posterior_data(refit, contents, fitted)

    @float64()
    def summary(self, kind: str = "parameters") -> pd.DataFrame:
        """Return the mean, sd, median and 95% interval of the "parameters" or the "chances"."""
        if checks.choice("kind", kind, ("parameters", "chances")) == "chances":
            return summary.chances(self._fit.refit, self._fit.sample)
        return summary.parameters(self._fit.refit, self._fit.sample)

    def check(self) -> pd.DataFrame:
        """Test the model against its own answers. It needs no true theta.

        Returns
        -------
        DataFrame
            A row for each of `items`, `dependence`, `picks`, `drift`, `prior` and `draws`. The
            columns are `passed`, `tested`, which is false if the answers or the inference do not
            allow that check, and `finding`, a sentence with the cure. `plot` draws each.
        """
        return self._fit.check_table()

    @float64()
    def plot(self, kind: str = "posterior", *, episodes: Any = None, items: Any = None) -> "Figure":
        """Draw a check, the parameters' intervals, or the posterior through time.

        Parameters
        ----------
        kind : str
            A row of `check`; "posterior"; or, through time, "coefficients" or "chances".
        episodes : list of int, optional
            After which the model is fitted, for a plot through time. The default is up to eight.
        items : list of labels, optional
            Whose "chances" are followed. The default is the eight most picked.
        """
        import matplotlib.pyplot as plt

        from bayes_oasm.posterior.report import draw

        fit, kinds = self._fit, ("posterior", *_CHECKS, *_THROUGH_TIME)
        over_time = checks.choice("kind", kind, kinds, "plot") in _THROUGH_TIME
        if (episodes is not None and not over_time) or (items is not None and kind != "chances"):
            name = "episodes" if items is None else "items"
            raise ValueError(f"{name} does not apply to the plot {kind!r}")
        if kind in _CHECKS:
            if (table := fit.findings[kind].table) is None:
                raise ValueError(f"there is no plot {kind!r}. {fit.findings[kind].sentence}")
        elif over_time:
            table = fit.through_time(kind == "chances", episodes, items)
        else:
            table = fit.parameters(_MOST_SHOWN)
        if table.empty:
            raise ValueError(f'{fit.name} gives no parameters, only chances: plot "chances"')
        return draw(plt.figure, kind, table)

    @float64()
    def compare(self, others: Mapping[str, Any] | None = None) -> pd.DataFrame:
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
        return compare_models(with_rivals(self._fit, others))

    @float64()
    def states(self) -> States:
        """Return simulated users for a `Problem`. Each run's world is one posterior draw."""
        prepared = self._fit.refit.prepared
        if prepared.features.reads_answers(prepared.setup.context):
            raise ValueError(
                "this model's chances depend on what was picked before, so it describes no user "
                "whom every policy could meet. For dependent states fit bo.Hierarchical()"
            )
        return self._fit.states()

    @float64()
    def report(self, path: PathLike, others: Mapping[str, Any] | None = None) -> None:
        """Write one HTML page with the posterior, the checks and `compare(others)`."""
        with replacing(as_path(path)) as temporary:
            report = Report.from_fits(self._facts, with_rivals(self._fit, others))
            temporary.write_bytes(report.page().encode())

    @float64()
    def _repr_html_(self) -> str:
        from bayes_oasm.posterior.report import view

        title = f"{self._fit.name}, fitted to {self._fit.size}"
        return view(title, self._facts, self._fit.parameters(12))


def with_rivals(own: ModelFit, others: Mapping[str, Any] | None) -> dict[str, ModelFit]:
    """Return the fit and its rivals by name."""
    if others is None:
        wanted = own.suits_hierarchical and own.name != "Hierarchical"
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
            fits[name] = other.__getstate__()[0]
        else:
            label = f"others[{name!r}], if it is not from bo.fit,"
            fits[name] = own.rival(inference_for(label, other))
    if any(fit is own for fit in fits.values()):
        return fits
    name = own.name
    while name in fits:
        name += "'"
    return {name: own} | fits


@float64()
def fit(
    log: Source,
    features: Any,
    using: Any = None,
    columns: Columns | None = None,
    *,
    transform: AnyTransform = None,
    contexts: Any = None,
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
        A row for each answer, with the columns `item` and `state`. Rows with the same `episode`
        are one user's, in the order of `pick` or else as they stand. Without that column, each row
        is an episode.
    features : array, DataFrame, str or Path
        A row for each item. The log's items are a DataFrame's index, an array's positions, or the
        ids of a file that is read as by `datasets.tables`. No intercept is added.
    using : Laplace, NUTS, SVI, Hierarchical or an Inference of your own, optional
        The default is `Laplace()`. A NumPyro model alone stands for `NUTS(model=)`.
    columns : dict, optional
        The log's column for each of the roles above, by name or by position from 0.
    transform : optional
        As for `Policy`. `AdaptiveFeatures(dependence=False)` scales and adds an intercept.
    contexts : array or DataFrame, shape (episodes, c), optional
        What the transform reads as `seen.context`. A DataFrame is indexed by the episodes' ids.
    chains, draws, seed : int
        `draws` is per chain.
    encoding, decimal : str, optional
        Of text files, as for `datasets.ratings`.
    """
    using = inference_for("using", Laplace() if using is None else using)
    check_transform(transform)
    request, facts = PosteriorRequest.from_arguments(chains, draws, seed, 0), list[str]()
    if isinstance(features, str | os.PathLike):
        features, facts = read_features(features, encoding=encoding, decimal=decimal)
    values = checks.real_array("features", features, ("item", "column"))
    items, names = (checks.labels_of("features", features, axis) for axis in (0, 1))
    reading = {"columns": columns, "contexts": contexts, "encoding": encoding, "decimal": decimal}
    read = read_log(log, range(len(values)) if items is None else items, **reading)
    fitted = ModelFit.from_log(
        read, values, snapshot(using), request, transform, None, (items, names)
    )
    return Fitted(fitted, [*facts_of(read), *facts])


def facts_of(log: Log) -> list[str]:
    """Return what was read, one fact to a line."""
    size = f"{counted(len(log), 'answer')} in {counted(log.episodes, 'episode')}"
    items = f"{len(set(log.item.tolist())):,} of the {counted(len(log.ids), 'item')}"
    return [
        f"Log: {size} from {log.source}, about {items}, with {100 * log.hit.mean():.3g}% hits",
        f"Columns of the log: {log.columns}",
    ]


def warm_start(
    policy: BasePolicy,
    log: Source,
    columns: Columns | None = None,
    *,
    contexts: Any = None,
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
