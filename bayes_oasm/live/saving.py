"""The agent's file. `docs/reference/development.md` describes it."""

import io
import lzma
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np
import xarray as xr

from bayes_oasm import storage
from bayes_oasm.algorithm import PolicyState
from bayes_oasm.live.answers import Answer, Answers, OpenEpisode
from bayes_oasm.live.catalogue import AgentCatalogue
from bayes_oasm.live.state import AgentState
from bayes_oasm.objectives.base import BaseObjective
from bayes_oasm.observations import Numbers
from bayes_oasm.policies.policy import BasePolicy
from bayes_oasm.problem import checked_costs
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.checks import Floats
from bayes_oasm.runtime.compiler import float64
from bayes_oasm.runtime.component import key_bits, snapshot, with_key_type
from bayes_oasm.storage import describe, with_objective

# The file's names for the parts of a `PolicyState`. Below them, an array is named by its path of
# fields, so the fields of `Observations` and of the inferences' states are part of the format too.
_PARTS = ("rows", "state", "index", "skips")
_EPISODE_FIELDS = ("number", "time", "context", "answers", "pending", "used", "known")
_EPISODE_ARRAYS = ("offered", "chances", "possible")


def write_agent(path: Path, agent: AgentState) -> None:
    """Write the file whole, or leave what was there."""
    catalogue, costs, episodes = agent.catalogue, agent.catalogue.costs, agent.open.values()
    about = {
        "policy": describe(agent.policy),
        "seed": agent.seed,
        "forgetting": agent.forgetting,
        "horizon": agent.horizon,
        "propensities": agent.draws,
        "budget": catalogue.budget,
        "max_cost": None if costs is None or costs.cap == np.inf else costs.cap,
        "labels": catalogue.labels,
        "columns": catalogue.columns,
        "retired": sorted(catalogue.retired),
        "founding": catalogue.initial_count,
        "started": agent.started,
        "finished": agent.finished,
        "context": agent.context,
        "awake": agent.ready,
        "open": [{name: getattr(one, name) for name in _EPISODE_FIELDS} for one in episodes],
    }
    learned = _arrays(agent.learned) if agent.ready else {}
    arrays = {f"history.{name}": values for name, values in agent.history.columns().items()}
    arrays |= {f"knowledge.{name}": values for name, values in learned.items()}
    dataset = storage.from_arrays(about, arrays | {"cost": costs and costs.of_items})
    dataset["features"] = ("candidate", "feature"), catalogue.features
    dataset["open"] = ("open_byte", np.frombuffer(_open_archive(episodes, learned), np.uint8))
    storage.write(path, "agent", with_objective(dataset, catalogue.objective))


@float64()
def read_agent(
    path: Path, dataset: xr.Dataset, policy: BasePolicy, objective: BaseObjective
) -> AgentState:
    """Return the agent in a file of any format version."""
    with storage.unpacking(path):
        about, arrays = storage.to_arrays(dataset)
        if "open" in arrays:  # version 1 has the open episodes' arrays as variables
            with np.load(io.BytesIO(lzma.decompress(arrays["open"].tobytes()))) as archive:
                arrays |= archive
        if "propensities" not in about:  # before version 3
            arrays["history.propensity"] = np.full(len(arrays["history.item"]), np.nan)
        catalogue = AgentCatalogue(
            features=arrays["features"],
            labels=about["labels"],
            columns=about["columns"],
            objective=objective,
            budget=about["budget"],
            retired=frozenset(about["retired"]),
            initial_count=about["founding"],
            costs=checked_costs(
                arrays.get("cost"), about.get("max_cost"), len(arrays["features"]), None
            ),
        )
        agent = AgentState(
            catalogue,
            snapshot(policy),
            seed=checks.seed(about["seed"]),
            forgetting=checks.number("forgetting", about["forgetting"], 0, 1),
            horizon=about.get("horizon"),
            history=Answers({name: arrays[f"history.{name}"] for name in Answers().columns()}),
            started=about["started"],
            finished=about["finished"],
            context=_context(about["context"]),
            draws=about.get("propensities", 0),
        )
        if not about["awake"]:  # it had not met its first context
            return agent
    like = agent.steps.init_state()
    # Before version 4, `Hierarchical` kept a Gaussian. It starts again from the saved answers.
    if refit := any(name.endswith(".fit.effect_spread") for name in arrays):
        fresh = {k: x for k, x in _arrays(like).items() if k.startswith("state")}
        arrays = {f"knowledge.{name}": values for name, values in fresh.items()} | arrays
    agent.learned = _state(path, arrays, "knowledge", like)
    for own in about["open"]:
        name = f"episode{own['number']}"
        learned = _state(path, arrays, name, like)
        if agent.draws and agent.steps.randomness.in_fit:
            own["unfitted"] = _state(path, arrays, f"{name}.unfitted", like)
        if refit:
            learned = agent.steps.begin(learned, own["number"], own["time"]).state
        with storage.unpacking(path):
            if "spent" in own:  # before version 5, which kept only the number of skips
                own["used"] = len(own["answers"]) + own.pop("spent")
            own |= {
                "context": _context(own["context"]),
                "answers": [Answer(*answer) for answer in own["answers"]],
                "pending": own["pending"] and Answer(*own["pending"]),
            }
            agent.open[own["number"]] = OpenEpisode(
                **own,
                learned=learned,
                offered=arrays[f"{name}.offered"],
                chances=arrays.get(f"{name}.chances"),
                possible=arrays.get(f"{name}.possible"),
            )
    return agent


def _open_archive(episodes: Iterable[OpenEpisode], learned: dict[str, Numbers]) -> bytes:
    """Return the open episodes' arrays, except for those that the agent itself has.

    They are compressed together, since each episode's are nearly those of the one before.
    """

    def changed(state: PolicyState) -> dict[str, Numbers]:
        own = _arrays(state).items()  # an episode without skips is from before the first
        return {k: x for k, x in own if k == "skips" or not np.array_equal(x, learned[k])}

    arrays, archive = dict[str, Numbers](), io.BytesIO()
    for episode in episodes:
        own = changed(episode.learned)
        if episode.unfitted:
            own |= {f"unfitted.{k}": x for k, x in changed(episode.unfitted).items()}
        own |= {k: x for k in _EPISODE_ARRAYS if (x := getattr(episode, k)) is not None}
        arrays |= {f"episode{episode.number}.{name}": values for name, values in own.items()}
    np.savez(archive, **arrays)
    return lzma.compress(archive.getvalue(), preset=2)


def _context(values: list[float] | None) -> Floats | None:
    return None if values is None else np.array(values, float)


def _arrays(state: PolicyState) -> dict[str, Numbers]:
    return {
        part + jax.tree_util.keystr(path).replace("/", "%2F"): np.asarray(key_bits(leaf))
        for part, tree in zip(_PARTS, state, strict=True)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _state(path: Path, arrays: dict[str, Numbers], prefix: str, like: PolicyState) -> PolicyState:
    leaves, like = [], like.with_skips() if f"{prefix}.skips" in arrays else like
    for name, example in _arrays(like).items():
        saved = arrays.get(f"{prefix}.{name}", arrays.get(f"knowledge.{name}"))
        fixed = slice(1 if name.startswith("rows.table.") else 0, None)  # the table's rows grow
        if saved is None or saved.shape[fixed] != example.shape[fixed]:
            raise ValueError(
                f"{path} does not fit the policy: its {prefix}.{name} is missing or has another "
                "shape. Have the model's sites, the transform's width or the shapes of your own "
                "state changed since it was saved?"
            )
        leaves.append(saved.astype(example.dtype))
    bits = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return jax.device_put(jax.tree.map(with_key_type, bits, like))
