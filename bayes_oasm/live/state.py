"""All that an agent knows and saves."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from bayes_oasm.algorithm import PolicyState
from bayes_oasm.live.answers import Answers, OpenEpisode, on_host
from bayes_oasm.live.catalogue import AgentCatalogue
from bayes_oasm.live.steps import AgentSteps, warn_of_failures
from bayes_oasm.observations import Log
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.policies.prepare import check_scale, may_read_context
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats


@dataclass(eq=False)
class AgentState:
    """The data that `Agent` and `Episode` change, and that a file or a copy holds."""

    catalogue: AgentCatalogue
    policy: BasePolicy
    seed: int
    forgetting: float
    horizon: int | None
    history: Answers = field(default_factory=Answers)
    started: int = 0
    finished: int = 0
    open: dict[int, OpenEpisode] = field(default_factory=dict)
    context: Floats | None = None  # the first one, which fixes the width of all
    draws: int = 0  # for propensities that have no closed form, or 0 to record none
    learned: PolicyState = field(init=False, repr=False)  # once it is `ready`

    def __getstate__(self) -> dict[str, object]:
        kept = {name: value for name, value in vars(self).items() if name != "steps"}
        return kept | {"learned": on_host(self.learned)} if self.ready else kept

    @property
    def ready(self) -> bool:
        """Whether the policy is prepared. One that may read contexts waits for the first."""
        return hasattr(self, "learned")

    @functools.cached_property
    def steps(self) -> AgentSteps:
        """The compiled policy. A copy of an agent makes its own."""
        return AgentSteps(self.catalogue, self.policy, self.seed, self.horizon, self.context)

    def ensure_compiled(self, given: ArrayLike | None) -> Floats | None:
        """Return a context after checking it, and prepare the policy if it is the first."""
        context = None
        if given is not None and may_read_context(self.policy):
            context = checks.real_array("context", np.atleast_1d(given), ("value",))
        if not self.ready:
            steps = AgentSteps(self.catalogue, self.policy, self.seed, self.horizon, context)
            check_scale([steps.prepared])
            self.steps, self.context, self.learned = steps, context, steps.init_state()
        elif not (self.steps.features_change or self.policy.inference.reads_contexts):
            return self.context
        elif getattr(context, "size", None) != getattr(self.context, "size", None):
            first = "None" if self.context is None else f"{len(self.context)} numbers"
            raise ValueError(
                f"context must be {first}, as it was in the first episode, not {given!r}"
            )
        return context

    def checked_log(self, log: Log) -> Log:
        """Return a log with these items' positions, and contexts only if the policy reads them."""
        log = log.for_items(self.catalogue.every_label)
        first = None if log.contexts is None else log.contexts[0]
        if first is None and self.context is not None and self.steps.features_change:
            raise ValueError(
                f"contexts is needed, since the policy reads them: a row of {len(self.context)} "
                f"numbers for each episode of {log.source}"
            )
        unread = self.ensure_compiled(first) is None or not self.steps.features_change
        return replace(log, contexts=None) if unread else log

    def next_episode(self, context: Floats | None) -> OpenEpisode:
        """Fit the policy, and return the episode that would start now. Nothing changes."""
        offered = np.ones(len(self.catalogue), bool)
        if self.catalogue.retired:
            offered[list(self.catalogue.retired)] = False
        number, time = self.started + 1, self.finished + 1
        self.steps.learner_at(time)  # which finds a schedule's bad value
        learned, info = self.steps.begin(self.learned, number, time)
        warn_of_failures(number, info.status, info.divergences)
        return OpenEpisode(number, time, learned, offered, context)
