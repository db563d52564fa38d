"""Ways to explore from the literature. Each function returns a policy.

`NAME.grid` is a function's default grid, a dict from a knob to the values worth trying. The knobs
that several share are:

prior_scale : float, above 0
    The prior is theta ~ N(0, prior_scale^2 I), as for `Laplace`.
regularization : float, above 0
    The ridge penalty lambda, as for `Ridge`.
transform : optional
    As for `Policy`.

The sources pick one arm a round. Here an index stands in for each item's chance in the greedy step,
K times an episode, so none of their regret bounds applies.
"""

from bayes_oasm.variants.baselines import beta_thompson, beta_ucb, greedy, never_learns, uniform
from bayes_oasm.variants.hierarchical import hierarchical_bonus
from bayes_oasm.variants.optimism import (
    hessian_bonus,
    information_directed,
    randomised_ucb,
    self_concordant,
)
from bayes_oasm.variants.samplers import ensemble, langevin
from bayes_oasm.variants.thompson import (
    fresh_draw,
    inflated,
    optimistic,
    perturbed_history,
    perturbed_leader,
    variational,
)

__all__ = [
    "beta_thompson",
    "beta_ucb",
    "ensemble",
    "fresh_draw",
    "greedy",
    "hessian_bonus",
    "hierarchical_bonus",
    "inflated",
    "information_directed",
    "langevin",
    "never_learns",
    "optimistic",
    "perturbed_history",
    "perturbed_leader",
    "randomised_ucb",
    "self_concordant",
    "uniform",
    "variational",
]
