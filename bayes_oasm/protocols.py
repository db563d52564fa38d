"""The parts of a simulation, and what each may ask of the others.

    observations --inference--> belief --index--> a number per item --greedy--> picks

The built-in inferences, indices and states implement these classes, as a user's do.
"""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_oasm.observations import Batch, Numbers, Observations
from bayes_oasm.runtime.checks import Floats, Labels
from bayes_oasm.runtime.component import Component, evolve, overrides, settings_of
from bayes_oasm.runtime.random import RunKeys, below, uniform_at
from bayes_oasm.runtime.tracing import name_of, require_code

State = Any  # any pytree of arrays whose shapes stay the same
Member = TypeVar("Member")
_PROVIDERS: dict[str, str] = {}  # of each optional member of a belief, in words
_POSTERIORS = "bo.Laplace(), bo.NUTS() or bo.SVI()"
_FITTING = ("init", "update", "belief", "observe")  # the methods that decide what is believed


class Costs(NamedTuple):
    """What a pick of each item costs, and the most that an episode may spend."""

    of_items: Numbers
    cap: float  # which may be infinite

    def fit(self, spent: Numbers) -> Numbers:
        """Return which items an episode can still pay for. Three of 0.1 fit a cap of 0.3."""
        return spent + self.of_items <= self.cap * (1 + 1e-12)


class Setup(NamedTuple):
    """What an inference, an index or the states know before the first episode.

    Attributes
    ----------
    features : NumPy array, shape (items, d)
        For a policy with a transform, they are its features at a first pick.
    budget : int
        K, the picks per episode.
    horizon : int or None
        n, the number of episodes, if it is known.
    contexts : NumPy array, shape (users, c), or None
        A policy gets only the first row, as an example.
    summaries : bool
        Whether the index asks a set of draws for a mean, a standard deviation or a quantile.
        A sampler can then keep more draws.
    initial_items : int or None
        For an agent, how many items it began with. They are the first rows of `features`, so what
        is computed from them alone stays the same when items are added.
    costs : Costs or None
    may_skip : bool
        Whether simulated users leave some picks unanswered.
    """

    features: Floats
    budget: int
    horizon: int | None = None
    contexts: Floats | None = None
    summaries: bool = False
    initial_items: int | None = None
    costs: Costs | None = None
    may_skip: bool = False

    @property
    def context(self) -> Floats | None:
        """An example of a context, or None."""
        return None if self.contexts is None else self.contexts[0]


class Seen(NamedTuple):
    """The episode so far, as two boolean arrays over all items, and the user's context.

    `picked` holds only the picks that were answered, so that no skip passes for a miss.
    """

    picked: Numbers
    hit: Numbers
    context: Numbers | None = None
    skipped: Numbers | None = None  # the other picks, once skips are counted

    @classmethod
    def nothing(cls, items: int, context: Numbers | None) -> "Seen":
        """Return an episode before its first pick."""
        return cls(np.zeros(items, bool), np.zeros(items, bool), context)

    def after(self, item: Array, hit: Array) -> "Seen":
        """Return the episode after one more answer."""
        picked, hits = jnp.asarray(self.picked), jnp.asarray(self.hit)
        return self._replace(picked=picked.at[item].set(True), hit=hits.at[item].set(hit))


class Gains(NamedTuple):
    """What each item would add to the objective as a hit, and as a miss."""

    hit: Array
    miss: Array


class Step(NamedTuple):
    """What an index is told about the pick that it scores."""

    episode: Array  # t, from 1
    pick: Array  # k, from 1
    budget: int
    seen: Seen
    available: Array
    key: Array  # new at each pick
    episode_key: Array  # the same for all picks of the episode
    gains: Gains
    horizon: int | None
    run_key: Array  # the same for all episodes of the run
    weight: Array | float = 1.0  # of each score: the item's chance of being answered over its cost


class EpisodeRecord(NamedTuple):
    """What happened in an episode. All but `episode` and `reward` have shape (K,)."""

    episode: Numbers
    item: Numbers  # -1 after the episode's end
    hit: Numbers
    predicted: Numbers  # the item's estimated chance before its answer was seen
    index: Numbers  # type: ignore[assignment]  # the item's index when it was picked
    answered: Numbers  # false for a skip, and after the episode's end
    reward: Numbers


class UpdateInfo(NamedTuple):
    """What went wrong in an update: the bits of a status, and the divergent transitions."""

    status: Numbers = 0
    divergences: Numbers = 0

    def as_arrays(self) -> "UpdateInfo":
        return UpdateInfo._make(jnp.asarray(part, jnp.int32) for part in self)


def split_update(result: object) -> tuple[State, UpdateInfo]:
    """Return the state and the information in what `Inference.update` returned."""
    if type(result) is tuple and len(result) == 2 and isinstance(result[1], UpdateInfo):
        return result[0], result[1].as_arrays()
    return result, UpdateInfo().as_arrays()


class NotOffered(ValueError, AttributeError):
    """An index asked a belief for something that its inference does not compute."""


def _optional(inferences: str) -> Callable[[Member], Member]:
    """Declare a member that only some beliefs have. On the others, `hasattr` is false."""

    def declare(method: Any) -> Any:
        def lacking(belief: "Belief") -> NoReturn:
            raise belief.not_offered(method.__name__)

        _PROVIDERS[method.__name__] = inferences
        return property(lacking, doc=method.__doc__)

    return declare


class Belief(abc.ABC):
    """What an inference tells an index about every item, on the scale of chances.

    A subclass defines `estimate`, and whichever other methods it can answer. Each returns an array
    of shape (items,) unless it says otherwise. A belief computes nothing until it is asked, so an
    index pays only for what it uses.

    Parameters
    ----------
    features : array, shape (items, d)
        The features at this pick.
    observations : Observations
    """

    source = "this inference"  # for messages

    def __init__(self, features: Array, observations: Observations) -> None:
        self.features, self.observations = features, observations

    @property
    def pulls(self) -> Array:
        """How often each item has been observed."""
        pulls, _ = self.observations.per_item()
        return pulls

    @property
    def wins(self) -> Array:
        """How often each item has been a hit."""
        _, wins = self.observations.per_item()
        return wins

    @property
    def feature_norm(self) -> Array:
        """The paper's c: the largest norm of the features at this pick, or of any observed."""
        now = jnp.linalg.norm(self.features.T, axis=0).max()
        return jnp.maximum(now, self.observations.largest_norm())

    @abc.abstractmethod
    def estimate(self) -> Array:
        """Return a point estimate of each item's chance."""

    def estimate_of(self, item: Array) -> Array:
        """Return one item's `estimate`, which results keep. A subclass may have a cheaper way."""
        return jnp.asarray(self.estimate(), float)[item]

    @_optional(_POSTERIORS)
    def mean(self) -> Array:
        """Return the posterior mean of each item's chance."""
        raise NotImplementedError

    @_optional(_POSTERIORS)
    def std(self) -> Array:
        """Return the posterior standard deviation of each item's chance."""
        raise NotImplementedError

    @_optional(_POSTERIORS)
    def quantile(self, q: Array | float) -> Array:
        """Return the posterior quantile of each item's chance at the level `q`."""
        raise NotImplementedError

    @_optional(_POSTERIORS)
    def draw(self, key: Array, scale: float = 1.0) -> Array:
        """Return the chances at one joint posterior draw, stretched about the estimate."""
        raise NotImplementedError

    @_optional(f"bo.Ridge(), {_POSTERIORS}")
    def gram_norm(self) -> Array:
        """Return each item's ||x||_{M^-1} (Equation 20)."""
        raise NotImplementedError

    @_optional("the built-in logistic model, with bo.Laplace(), bo.NUTS() or bo.Ridge()")
    def confidence_bounds(
        self, level: float, norm_bound: float | None = None
    ) -> tuple[Array, Array]:
        """Return bounds that hold for all items and episodes at once, with probability `level`."""
        raise NotImplementedError

    @_optional("a model with a site named theta")
    def theta(self) -> Any:
        """The point estimate of the site named theta, as an attribute."""
        raise NotImplementedError

    @_optional("a model whose only latent site is theta, with a Gaussian fit")
    def precision(self) -> Any:
        """The inverse of the covariance of theta's Gaussian fit, as an attribute."""
        raise NotImplementedError

    def interval(self, level: Array | float) -> tuple[Array, Array]:
        """Return each item's central interval, which `explain` shows and `calibrate` tests.

        The default takes it from `quantile`, or else from `draw`, and is NaN with neither.
        """
        tails = (1 - level) / 2, (1 + level) / 2
        if hasattr(self, "quantile"):
            return self.quantile(tails[0]), self.quantile(tails[1])
        if not hasattr(self, "draw"):
            return (jnp.full(len(self.features), jnp.nan),) * 2
        draws = lax.map(self.draw, jax.random.split(RunKeys.from_seed(0, 0).of_seed(), 1000))
        low, high = jnp.quantile(draws, jnp.array(tails), axis=0)
        return low, high

    def given(self, seen: Seen) -> "Belief":
        """Return the belief about this episode's user, given the answers so far.

        The default returns this belief, which is right for independent states.
        """
        return self

    def not_offered(self, name: str) -> NotOffered:
        """Return the error for a member that this belief does not offer."""
        if name in _PROVIDERS:
            return NotOffered(
                f"{self.source} does not offer belief.{name}. That needs {_PROVIDERS[name]}"
            )
        known = ", ".join(["estimate", "features", "pulls", "wins", "interval", *_PROVIDERS])
        return NotOffered(f"a belief has no {name!r}; choose from {known}")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name in ("features", "observations", "pulls", "wins", "feature_norm"):
                raise NotOffered(
                    f"{name_of(self)} must call super().__init__(features, observations)"
                )
            raise self.not_offered(name)


class Inference(Component, abc.ABC):
    """Turns observations into a belief, and keeps a state between episodes.

    A subclass defines `init`, `update` and `belief` in plain JAX. The state is any pytree of arrays
    whose shapes stay the same. Settings are annotated attributes, which the constructor takes.
    """

    @abc.abstractmethod
    def init(self, setup: Setup, key: Array) -> State:
        """Return the state before any observation. It is called once for each run."""

    @abc.abstractmethod
    def update(
        self, state: State, observations: Observations, key: Array
    ) -> State | tuple[State, UpdateInfo]:
        """Return the state given all observations. It is called before each episode.

        With `refit="pick"` it is also called before each later pick, on a copy that is dropped.
        To report a failure, return the pair of the state and an `UpdateInfo`.
        """

    @abc.abstractmethod
    def belief(self, state: State, features: Array, observations: Observations) -> Belief:
        """Return the belief about all items, whose features (items, d) are those at this pick."""

    def observe(self, state: State, batch: Batch) -> State:
        """Return the state after an episode's answers, for an inference that reads each once."""
        return state

    def discount(self, state: State, keep: Array) -> State:
        """Return the state after an agent multiplied every answer's weight by `keep`."""
        return state

    def sample(
        self, observations: Observations, setup: Setup, key: Array, chains: int, draws: int
    ) -> Any:
        """Return draws of the model's parameters for `posterior`, of shape (chains, draws, size).

        The value may also be the pair of the draws and a dict of ArviZ's sample statistics. With
        the default, None, `posterior` replays the history and draws from the last belief.
        """
        return None

    def prepare(self, setup: Setup) -> Self:
        """Return a copy that is ready for these items. Inferences in it are prepared too."""

        def prepared(part: Any) -> object:
            if type(part) in (list, tuple) and any(isinstance(x, Inference) for x in part):
                return type(part)(map(prepared, part))
            return part.prepare(setup) if isinstance(part, Inference) else part

        return evolve(self, **{name: prepared(part) for name, part in vars(self).items()})

    def check(self, state: State, observations: Observations, name: str) -> None:
        """Warn of a fit that cannot be trusted. `compare` calls it at the end of the first run."""

    def bayesian_counterpart(self) -> "Inference":
        """Return the inference that `posterior` uses: for a frequentist one, a matching NUTS."""
        return self

    @property
    def rereads_observations(self) -> bool:
        """Whether `update` reads old answers, so that every one of them must be kept."""
        return True

    @property
    def reads_episodes(self) -> bool:
        """Whether the observations must have K rows for each episode, as latent types need."""
        return any(part.reads_episodes for part in _inferences_in(self))

    @property
    def reads_contexts(self) -> bool:
        """Whether a user's context must follow each item's features, as further columns."""
        return any(part.reads_contexts for part in _inferences_in(self))


def _inferences_in(owner: Inference) -> list[Inference]:
    parts = [x if type(x) in (list, tuple) else [x] for x in vars(owner).values()]
    return [x for each in parts for x in each if isinstance(x, Inference)]


def is_own_inference(inference: Inference) -> bool:
    """Tell whether a user wrote any of the methods that decide what an inference believes."""
    return overrides(inference, (*_FITTING, "sample"))


def inherited_method_applies(inference: Inference, method: str) -> bool:
    """Tell whether a method may be used. It may not if a subclass changes how the fit is made."""
    return not overrides(inference, _FITTING, since=method)


def posterior_inference(inference: Inference) -> Inference:
    """Return the inference whose posterior goes with a policy that uses this one."""
    require_code(inference)
    own = not inherited_method_applies(inference, "bayesian_counterpart")
    return inference if own else inference.bayesian_counterpart()


class Index(Component, abc.ABC):
    """An index with a state that lasts between episodes.

    An index without a state is a plain function of (belief, step).
    """

    def init(self, setup: Setup, key: Array) -> State:
        """Return the state before the first episode. It is called once for each run."""
        return None

    @abc.abstractmethod
    def __call__(self, state: State, belief: Belief, step: Step) -> Array:
        """Return a number for each item."""

    def update(self, state: State, record: EpisodeRecord) -> State:
        """Return the state after an episode."""
        return state


class User(NamedTuple):
    """The simulated user of one episode, who is the same for every policy."""

    episode: Array  # t, from 1
    key: Array
    row: Array  # of the contexts, or of a population's table
    context: Array | None


class RunTruth(NamedTuple):
    """The true chances of one run, and how they were made."""

    chance: Floats  # (items,) the mean over the users
    theta: Floats | None = None  # if the states are independent and logistic
    transformed: bool = False  # whether theta belongs to a transform of the features
    from_prior: bool = False  # whether theta was drawn for this run
    population: bool = False  # whether a user's row tells every state
    answer_chance: Floats | None = None  # (items,) if users skip. `chance` is then given an answer


class States(Component, abc.ABC):
    """How the simulated users answer, and what the oracle knows. Policies never see it.

    A subclass defines `chances` in plain JAX, and `init` if each run has a world of its own.
    """

    differs_by_run: ClassVar[bool] = True  # whether `init` reads its key
    _traces_settings: ClassVar[bool] = False

    def init(self, setup: Setup, key: Array) -> State:
        """Return the arrays that `chances` needs in this run, which are called its world."""
        return None

    @abc.abstractmethod
    def chances(self, world: State, user: User) -> Array:
        """Return each item's chance of a hit for this user, of shape (items,).

        Given these chances the states are independent. To make them dependent, draw something
        about the user from `user.key`. Chances of 0 and 1 fix the states.
        """

    def oracle(self, world: State, user: User, seen: Seen) -> Array:
        """Return the chances that the oracle uses. The default is the user's own."""
        return self.chances(world, user)

    def row(self, world: State, key: Array, rows: int) -> Array:
        """Return which of the rows of the contexts belongs to the user with that key."""
        return below(uniform_at(key, -1), rows)  # the items' answers take the positions from 0

    def truth(self, world: State) -> RunTruth | None:
        """Return the run's truth in closed form. With None it is the mean over the run's users."""
        return None

    def for_items(
        self, shape: tuple[int, ...], items: Labels | None, columns: Labels | None
    ) -> "States":
        """Return these states in the order of features of that shape and with those labels."""
        return self

    def ordered_contexts(self, contexts: Floats, labels: Labels | None) -> Floats:
        """Return the contexts, whose rows have those labels, in the order of the users."""
        return contexts

    def describe(self) -> dict[str, Any]:
        """Return the settings that results keep, as plain values."""
        return settings_of(self)


class ObjectiveSteps(Protocol):
    """A set function f(A, state), evaluated one pick at a time through a memory of the episode."""

    def start(self) -> State:
        """Return the memory of an episode with no picks."""

    def gains(self, memory: State) -> tuple[Array, Array]:
        """Return what each item would add if it were a hit, and if it were a miss."""

    def add(self, memory: State, item: Array, hit: Array) -> State:
        """Return the memory after one more answer."""

    def value(self, memory: State) -> Array:
        """Return f(A, state) of the picks so far."""
