"""Independent states whose chances are logistic in the features (Equations 8 and 9)."""

from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import expit

from bayes_oasm._base import checks
from bayes_oasm._base.checks import Floats, Labels, labels_of, matching
from bayes_oasm._base.system import require_memory
from bayes_oasm._base.user_code import name_of
from bayes_oasm._features.transforms import AnyTransform, PolicyFeatures, check_transform
from bayes_oasm.observations import Numbers
from bayes_oasm.protocols import RunTruth, Setup, States, User


class LogisticWorld(NamedTuple):
    """One run's true parameter, and the chances that follow from it."""

    chance: Numbers  # (items,), or (rows, items) where it depends on the context
    theta: Numbers


class _Logistic(States):
    def chances(self, world: LogisticWorld, user: User) -> Array:
        return world.chance if world.chance.ndim == 1 else world.chance[user.row]


class LogisticStates(_Logistic):
    """Independent states, with item i a hit with chance mu(x_i . theta) (Equations 8 and 9).

    Parameters
    ----------
    theta : array or Series, shape (features,)
        The true parameter, the same in every run. A Series is matched to the features' columns.
    transform : Interactions or a function of (features, seen), optional
        Makes the chances depend on the problem's `contexts`: x_i is then the item's row of the
        transform at an episode's first pick, and `theta` has one value for each of its columns.
    """

    differs_by_run: ClassVar[bool] = False

    def __init__(self, theta: Any, *, transform: AnyTransform = None) -> None:
        check_transform(transform)
        self._transform = transform
        self._theta = checks.real_array("theta", theta, ("feature",))
        self._columns = labels_of("theta", theta, 0)

    @property
    def theta(self) -> Floats:
        """The true parameter."""
        return self._theta

    @property
    def transform(self) -> AnyTransform:
        """The features that theta belongs to. A policy with this transform has the right model."""
        return self._transform

    def __repr__(self) -> str:
        return f"LogisticStates(theta of norm {np.linalg.norm(self._theta):.3g})"

    def for_items(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> States:
        if self._transform is not None:
            return self
        if len(self._theta) != shape[1]:
            raise ValueError(
                f"states' theta has {len(self._theta)} values, but features has {shape[1]} columns"
            )
        order = matching("theta", self._columns, columns, "features' columns")
        return self if order is None else LogisticStates(self._theta[order])

    def init(self, setup: Setup, key: Array) -> LogisticWorld:
        transformed = PolicyFeatures.from_transform(
            self._transform, setup.features, setup.budget, setup.context
        )
        if (width := transformed.at_first_pick.shape[1]) != len(self._theta):
            raise ValueError(
                f"states' theta has {len(self._theta)} values, but its transform gives "
                f"{width} columns"
            )
        if transformed.transform is None or setup.contexts is None:
            return LogisticWorld(_chances(transformed.at_first_pick, self._theta), self._theta)
        require_memory("every user's chances", 16 * len(setup.contexts) * len(setup.features))
        each = (transformed.for_context(context).at_first_pick for context in setup.contexts)
        chances = np.stack([_chances(features, self._theta) for features in each])
        if not np.isfinite(chances).all():
            row = np.argwhere(~np.isfinite(chances))[0, 0]
            raise ValueError(f"states' transform is NaN or infinite for row {row} of the contexts")
        return LogisticWorld(chances, self._theta)

    def truth(self, world: LogisticWorld) -> RunTruth:
        chance = np.atleast_2d(world.chance).mean(axis=0)
        return RunTruth(chance, world.theta, transformed=self._transform is not None)

    def describe(self) -> dict[str, Any]:
        return {} if self._transform is None else {"transform": name_of(self._transform)}


class PriorStates(_Logistic):
    """Logistic states whose theta is drawn from N(0, prior_scale^2 I), anew for each run.

    A Bayesian policy with the same `prior_scale` then has exactly the right model.

    Parameters
    ----------
    prior_scale : float, above 0
    """

    def __init__(self, prior_scale: float = 1.0) -> None:
        self._prior_scale = checks.positive("prior_scale", prior_scale)

    @property
    def prior_scale(self) -> float:
        """The standard deviation of each entry of theta."""
        return self._prior_scale

    def __repr__(self) -> str:
        return f"PriorStates(prior_scale={self._prior_scale:g})"

    def init(self, setup: Setup, key: Array) -> LogisticWorld:
        theta = self._prior_scale * np.asarray(jax.random.normal(key, setup.features.shape[1:]))
        return LogisticWorld(_chances(setup.features, theta), theta)

    def truth(self, world: LogisticWorld) -> RunTruth:
        return RunTruth(world.chance, world.theta, from_prior=True)

    def describe(self) -> dict[str, Any]:
        return {"prior_scale": self._prior_scale}


def _chances(features: Floats, theta: Floats) -> Floats:
    # Scaled, so that an overflow gives an infinite logit of the right sign and never inf - inf.
    sizes = np.maximum(np.abs(features).max(axis=1), 1.0)
    size = max(np.abs(theta).max(), 1.0)
    with np.errstate(over="ignore"):
        return expit((features / sizes[:, None]) @ (theta / size) * sizes * size)
