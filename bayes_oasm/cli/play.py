"""`bayes-oasm play`: the paper's movie game (Section 4.1), with a person answering."""

import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_oasm as bo
from bayes_oasm.cli import choices
from bayes_oasm.cli.arguments import flag
from bayes_oasm.cli.output import say
from bayes_oasm.datasets.from_tables import read_items
from bayes_oasm.reporting.text import counted, visible
from bayes_oasm.runtime import checks
from bayes_oasm.runtime.system import locked, writable_folder
from bayes_oasm.studies.problems import OPTIONS, given_options, source_of

_REPLIES = {"y": "yes", "n": "no", "s": "skip", "q": "quit"}
_MOST_RECOMMENDED = 10


def play(arguments: Namespace) -> bool:
    """Play some games, and save the agent after every answer."""
    games, path = checks.integer("--games", arguments.games, 1), arguments.agent.expanduser()
    if not path.exists() and not (arguments.ratings or arguments.clicks or arguments.features):
        raise ValueError(
            f"{path} does not exist yet, so give --ratings or --features to start one, or --clicks"
        )
    file = path.resolve()
    lock = writable_folder(file.parent) / f".{file.name}.lock"
    with locked(lock, str(path), "give another --agent"):
        return _play(arguments, path, games)


def _play(arguments: Namespace, path: Path, games: int) -> bool:
    agent = _resumed(arguments, path) if path.exists() else _new(arguments, path)
    for _ in range(games):
        episode = agent.open_episodes[0] if agent.open_episodes else agent.start()
        print(f"\nPlayer {episode.number}. Answer y, n, s if you do not know it, or q to stop.")
        if not _interview(agent, episode, path):
            print(f"Stopped. The next call with --agent {visible(path)} resumes this game.")
            return True
        episode.finish()
        agent.save(path)
        _conclude(agent, episode)
    say(f"Saved {path}, after {counted(agent.finished, 'game')}.")
    return True


def _new(arguments: Namespace, path: Path) -> bo.Agent:
    policy = choices.agent_policy(arguments)
    given = given_options({name: getattr(arguments, name, None) for name in OPTIONS}, flag)
    if source_of(given, flag) == "features":  # which needs no table of states here
        items = read_items(**{k: x for k, x in given.items() if k not in ("budget", "max_cost")})
        features, objective, _, facts, costs = items
    else:
        problem = choices.problem(arguments)
        features = pd.DataFrame(problem.features, problem.item_labels, problem.feature_labels)
        objective, facts = problem.objective, problem.description.split("\n")
        costs = problem.costs
    say(*facts)
    budget = 5 if arguments.budget is None else arguments.budget
    seed, forgetting = arguments.seed or 0, arguments.forgetting or 0.0
    agent = bo.Agent(
        features,
        objective,
        budget,
        policy,
        seed,
        forgetting=forgetting,
        costs=costs,
        max_cost=arguments.max_cost,
    )
    agent.save(path)
    return agent


def _resumed(arguments: Namespace, path: Path) -> bo.Agent:
    """Load the agent. The command that made it may be repeated, so its flags are no error."""
    specs = [*(arguments.policy or ()), arguments.model or ""]
    agent = choices.saved(path, arguments.code, specs)
    if not isinstance(agent, bo.Agent):
        raise ValueError(f"{path} holds no agent; name another file with --agent")
    if given := choices.new_agent_flags(arguments, (*OPTIONS, "seed", "forgetting")):
        flags = ", ".join(given)
        say(f"Continuing {path} with its own items and policy. {flags} set up a new agent only.")
    return agent


def _interview(agent: bo.Agent, episode: bo.Episode, path: Path) -> bool:
    """Ask until the episode is done, and return whether it is."""
    for item in episode:
        reply = _reply(f"{len(episode.answers) + 1}/{agent.budget}  Do you like {visible(item)}? ")
        if reply == "quit":
            return False
        if reply == "skip":
            episode.skip(item)
        else:
            episode.tell(item, reply == "yes")
        agent.save(path)
    return True


def _reply(question: str) -> str:
    while True:
        try:
            text = input(question).strip().lower()
        except EOFError:
            print()
            return "quit"
        if not sys.stdin.isatty():  # nothing else ends the line
            print(visible(text))
        if word := _REPLIES.get(text, text if text in _REPLIES.values() else ""):
            return word
        print("Please answer y, n, s or q.")


def _conclude(agent: bo.Agent, episode: bo.Episode) -> None:
    liked = [item for item, state in episode.answers.items() if state]
    print(f"You liked {len(liked)} of {len(episode.answers)}, for a return of {episode.value:.4g}.")
    catalogue = agent.state.catalogue
    covers = getattr(catalogue.objective, "covers", None)
    if covers is None or covers.shape[0] != covers.shape[1] or not covers.diagonal().all():
        return  # what the items cover is not other items
    votes = pd.Series(covers[np.array(catalogue.positions("items", liked), int)].sum(axis=0))
    votes = votes.drop([*catalogue.positions("items", episode.answers), *catalogue.retired])
    similar = votes[votes > 0].sort_values(ascending=False, kind="stable").index
    if len(similar):
        print(
            f"Similar to what you liked ({min(len(similar), _MOST_RECOMMENDED)} of {len(similar)}):"
        )
    for item in similar[:_MOST_RECOMMENDED]:
        print(f"  {visible(catalogue.label(item))}")
