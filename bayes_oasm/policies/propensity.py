"""The chance that a policy picks an item: in closed form, or by other draws of its random keys.

A live agent records these chances, and `evaluate` needs them of the agent that it is given.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from bayes_oasm import algorithm
from bayes_oasm.algorithm import Picker, PolicyState, Progress
from bayes_oasm.inference.nuts import NUTS, SelfTuningState
from bayes_oasm.policies.baselines import epsilon_greedy
from bayes_oasm.policies.bayesian import thompson_at_each_pick
from bayes_oasm.protocols import is_own_inference
from bayes_oasm.runtime.component import pytree, static
from bayes_oasm.runtime.random import uniform_at
from bayes_oasm.runtime.tracing import depends

_STREAMS = 4  # of a draw's keys, before those of its picks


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
        belief, step = picker.belief(progress, picker.features(progress)), picker.step(progress)
        of_pick = depends(lambda key: picker.index(belief, step._replace(key=key)), step.key)
        of_episode = depends(
            lambda key: picker.index(belief, step._replace(episode_key=key)), step.key
        )
        # Other built-in inferences read a key only to approximate a fit, which is taken as given.
        samples = isinstance(inference, NUTS) and (of_pick or of_episode)
        in_fit = (samples or is_own_inference(inference)) and depends(
            lambda key: algorithm.begin_episode(inference, picker.state, key)[0].inference, step.key
        )
        function = _built_in_index(picker)
        shared = in_fit or (of_episode and function is not thompson_at_each_pick)
        return cls(function is epsilon_greedy or not (of_pick or shared), shared, in_fit)


def exact_branches(picker: Picker, progress: Progress) -> tuple[Array, Array]:
    """Return the chances of exploiting and of exploring, and the items of each, (2, items).

    The pick is uniform among the items of its branch. That holds if `Randomness.exact`.
    """
    belief, step = picker.belief(progress, picker.features(progress)), picker.step(progress)
    if _built_in_index(picker) is epsilon_greedy:
        epsilon, index = picker.policy.index.keywords["epsilon"], belief.estimate()  # type: ignore[union-attr]
    else:
        epsilon, index = 0.0, picker.index(belief, step)
    best = algorithm.best_items(index, step, picker.policy.scores)[0]
    return jnp.array([1 - epsilon, epsilon]), jnp.stack([best, step.available])


def exact_propensities(picker: Picker, progress: Progress) -> Array:
    """Return each item's chance of being the next pick, if `Randomness.exact`."""
    chances, (best, available) = exact_branches(picker, progress)
    exploit, explore = chances / jnp.maximum(jnp.stack([best.sum(), available.sum()]), 1)
    return exploit * best + explore * available


def next_item(picker: Picker, progress: Progress) -> tuple[Array, Array]:
    """Return the item that the picker's keys lead to, and the status of the greedy step."""
    step = partial(picker.step, progress)
    index = picker.index(picker.belief(progress, picker.features(progress)), step())
    tie_breaker = partial(uniform_at, picker.inputs.keys.ties, progress.pick)
    return algorithm.choose(index, step, tie_breaker, picker.policy.scores)[:2]


def draw_keys(key: Array, numbers: Array, budget: int) -> Array:
    """Return the bits of an episode's keys for each of the draws with these numbers."""

    def bits(number: Array) -> Array:
        return jax.random.bits(jax.random.fold_in(key, number), (_STREAMS + budget, 2), jnp.uint32)

    return jax.vmap(bits)(numbers)


def with_keys(picker: Picker, bits: Array, randomness: Randomness) -> Picker:
    """Return the picker with one entry of `draw_keys`. The run's key stays, as it does in a run."""
    new = jax.random.wrap_key_data(bits, impl="threefry2x32")
    keys = picker.inputs.keys._replace(
        user=new[0], episode=new[1], ties=new[2], picks=new[_STREAMS:]
    )
    if randomness.in_fit:
        keys = keys._replace(inference=new[3])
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
    return replace(picker, state=algorithm.begin_episode(inference, picker.state, key)[0])


def _built_in_index(picker: Picker) -> object:
    """Return the function behind a built-in index, and None for a user's."""
    index = picker.policy.index
    return index.func if isinstance(index, Partial) else None
