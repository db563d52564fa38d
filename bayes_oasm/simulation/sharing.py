"""One program for Thompson sampling and Bayes-UCB, which differ only in their index.

Either policy gets that program whether or not the other is compared with it, so that its results
cannot depend on that, not even by rounding.
"""

from collections.abc import Callable

from jax import Array, lax
from jax.tree_util import Partial

from bayes_oasm.inference.laplace import Laplace
from bayes_oasm.inference.nuts import NUTS, SUMMARY_WINDOW
from bayes_oasm.policies.bayesian import BayesUCB, Thompson
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import Prepared
from bayes_oasm.protocols import Belief, Step
from bayes_oasm.runtime.component import evolve
from bayes_oasm.runtime.linalg import is_small

_IndexFunction = Callable[[Belief, Step], Array]


def in_shared_form(policy: BasePolicy, prepared: Prepared, episodes: range) -> Prepared:
    """Return the policy with both indices and a flag for its own, or else as it is.

    It takes a small problem, and indices that are computed once in an episode. Otherwise the
    other index would slow its picks.
    """
    inference, own = prepared.policy.inference, prepared.policy.index
    draws = type(policy) is Thompson
    if not (
        (draws or (type(policy) is BayesUCB and policy.quantile is None))
        and type(inference) in (Laplace, NUTS)
        and (policy.transform, policy.refit, prepared.user_code) == (None, "episode", False)
        and is_small(prepared.setup.features.T)
    ):
        return prepared
    if isinstance(inference, NUTS):
        # Thompson sampling reads only its newest `steps` draws, so spare places do it no harm.
        window = inference.window or 0
        places = max(window, SUMMARY_WINDOW) if draws and inference.steps <= window else window
        inference = evolve(inference, window=places, _renewed=float(window))
    other = (BayesUCB() if draws else Thompson()).make_index(prepared.setup, episodes)
    index = Partial(_one_of, draws, *((own, other) if draws else (other, own)))
    return prepared._replace(policy=evolve(prepared.policy, inference=inference, index=index))


def _one_of(
    is_first: Array, first: _IndexFunction, second: _IndexFunction, belief: Belief, step: Step
) -> Array:
    return lax.cond(is_first, lambda: first(belief, step), lambda: second(belief, step))
