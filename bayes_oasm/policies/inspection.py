"""One pick looked at closely: why its item won, and what chance each item had of being picked.

That chance, the propensity, is found in closed form or by other draws of the policy's random keys.
A live agent records it, and `evaluate` needs it of the agent that it is given.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayes_oasm import algorithm, greedy
from bayes_oasm.algorithm import Picker, PolicyState, Progress
from bayes_oasm.inference.nuts import NUTS, SelfTuningState
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.baselines import epsilon_greedy
from bayes_oasm.policies.bayesian import thompson_at_each_pick
from bayes_oasm.protocols import is_own_inference
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.tracing import depends

if TYPE_CHECKING:
    import pandas as pd

_STREAMS = 4  # of a draw's keys, before those of its picks


class Explanation(NamedTuple):
    """What a policy makes of every item at one pick, under the names of its table's columns."""

    chance: Numbers
    low: Numbers
    high: Numbers
    gain: Numbers
    miss_gain: Numbers
    index: Numbers  # type: ignore[assignment]
    answer_chance: Numbers | None
    cost: Numbers | None
    score: Numbers
    available: Numbers  # no column: it says which items have a row

    def table(
        self, picked: int | None, labels: Sequence[Hashable], **more: Floats
    ) -> "pd.DataFrame":
        """Return the picked item and then the available ones by rank, or no row without a pick."""
        import pandas as pd

        items = np.zeros(0, int)
        if picked is not None:
            others = np.setdiff1d(np.flatnonzero(self.available), picked)
            worth = self.gain
            worth = worth if self.answer_chance is None else worth * self.answer_chance
            worth = worth if self.cost is None else worth / self.cost
            items = np.append(picked, others[np.lexsort((-worth[others], -self.score[others]))])
        columns = self._replace(available=None)._asdict() | more
        index = pd.Index([labels[item] for item in items.tolist()], name="item")
        return pd.DataFrame({k: x[items] for k, x in columns.items() if x is not None}, index)


def explanation(picker: Picker, progress: Progress, level: Array) -> Explanation:
    """Return all that decides the next pick, with the chances' bounds at that level."""
    belief, step = picker.belief(progress), picker.step(progress)
    index, (low, high) = picker.index(belief, step), belief.interval(level)
    score = greedy.weighted(greedy.score(index, step.gains, picker.policy.scores), step.weight)
    return Explanation(
        chance=jnp.asarray(belief.estimate(), float),
        low=low,
        high=high,
        gain=step.gains.hit,
        miss_gain=step.gains.miss,
        index=index,
        answer_chance=None if picker.state.skips is None else picker.answer_chances(),
        cost=picker.problem.costs and picker.problem.costs.of_items,
        score=jnp.where(jnp.isinf(index), index, score),
        available=step.available,
    )


@pytree
class Randomness:
    """Where a policy's picks get their randomness, apart from exact ties."""

    exact: bool = static()  # there is none, or only epsilon-greedy's
    shared: bool = static()  # some of it is drawn once for all picks of an episode
    in_fit: bool = static()  # some of it is drawn by the inference's update

    @classmethod
    def from_trace(cls, picker: Picker) -> "Randomness":
        """Find out which keys the policy reads."""
        progress, inference = picker.start(), picker.policy.inference
        belief, step = picker.belief(progress), picker.step(progress)
        of_pick = depends(lambda key: picker.index(belief, step._replace(key=key)), step.key)
        of_episode = depends(
            lambda key: picker.index(belief, step._replace(episode_key=key)), step.key
        )
        # Other built-in inferences read a key only to approximate a fit, which is taken as given.
        samples = isinstance(inference, NUTS) and (of_pick or of_episode)
        in_fit = (samples or is_own_inference(inference)) and depends(
            lambda key: algorithm.begin_episode(inference, picker.state, key).state.inference,
            step.key,
        )
        function = picker.policy.index.func if isinstance(picker.policy.index, Partial) else None
        shared = in_fit or (of_episode and function is not thompson_at_each_pick)
        return cls(function is epsilon_greedy or not (of_pick or shared), shared, in_fit)


def exact_branches(picker: Picker, progress: Progress) -> Array:
    """Return the chances of exploiting and of exploring, each at the items that it may pick.

    The pick is uniform among the items of its branch. That holds if `Randomness.exact`.
    """
    belief, step = picker.belief(progress), picker.step(progress)
    if isinstance(own := picker.policy.index, Partial) and own.func is epsilon_greedy:
        epsilon, index = own.keywords["epsilon"], belief.estimate()
    else:
        epsilon, index = 0.0, picker.index(belief, step)
    best, _ = greedy.best_items(index, step, picker.policy.scores)
    return jnp.stack([(1 - epsilon) * best, epsilon * step.available])


def exact_propensities(picker: Picker, progress: Progress) -> Array:
    """Return each item's chance of being the next pick, if `Randomness.exact`."""
    branches = exact_branches(picker, progress)
    exploit, explore = branches / jnp.maximum(jnp.sum(branches > 0, axis=1, keepdims=True), 1)
    return exploit + explore


def draw_keys(key: Array, numbers: Array, budget: int) -> Array:
    """Return the bits of an episode's keys for each of the draws with these numbers."""

    def bits(number: Array) -> Array:
        return jax.random.bits(jax.random.fold_in(key, number), (_STREAMS + budget, 2), jnp.uint32)

    return jax.vmap(bits)(numbers)


def with_keys(picker: Picker, bits: Array, randomness: Randomness) -> Picker:
    """Return the picker with one entry of `draw_keys`. The run's key stays, as it does in a run."""
    new = jax.random.wrap_key_data(bits, impl="threefry2x32")
    (user, episode, ties, inference), picks = new[:_STREAMS], new[_STREAMS:]
    keys = picker.inputs.keys._replace(user=user, episode=episode, ties=ties, picks=picks)
    if randomness.in_fit:
        keys = keys._replace(inference=inference)
    return replace(picker, inputs=picker.inputs._replace(keys=keys))


def before_fit(state: PolicyState, fit: PolicyState) -> PolicyState:
    """Return the state from which other draws repeat the random update that led to `fit`.

    A warm-up of NUTS is too slow to repeat, so after one the draws continue its chain.
    """
    old, new = state.inference, fit.inference
    warmed_up = isinstance(old, SelfTuningState) and old.tuned_on != new.tuned_on
    return fit if warmed_up else fit._replace(inference=old)


def fitted(picker: Picker) -> Picker:
    """Return the picker after the inference's update with the picker's own key."""
    inference, key = picker.policy.inference, picker.inputs.keys.inference
    return replace(picker, state=algorithm.begin_episode(inference, picker.state, key).state)
