"""Advance all policies together, so that an interruption leaves them at the same episode."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future

from tqdm import tqdm

from bayes_oasm._base.system import workers
from bayes_oasm._episode.lane import CHUNK, Lane

# A round is what Ctrl-C can lose. Rounds double in length while they take less than this.
_ROUND_SECONDS = 1.0


def play_all(lanes: Sequence[Lane], episodes: int, progress: bool) -> int:
    """Play every lane, and return how many episodes all have finished.

    That is fewer than `episodes` after Ctrl-C. With none finished, the interrupt is raised.
    """
    done, count = 0, 8
    _compile_all(lanes, progress)
    try:
        with (
            workers() as pool,
            tqdm(total=episodes, desc="episodes", unit="", disable=not progress) as bar,
        ):
            while done < episodes:
                count, round_seconds = min(count, episodes - done), 0.0
                for lane in lanes:
                    began = time.perf_counter()
                    _play_round(pool, lane, done, done + count)
                    seconds = time.perf_counter() - began
                    lane.seconds += seconds
                    round_seconds += seconds
                done += count
                bar.update(count)
                if round_seconds < _ROUND_SECONDS:
                    count *= 2
    except KeyboardInterrupt:
        if done == 0:
            raise
    return done


def _play_round(pool: Executor, lane: Lane, done: int, end: int) -> None:
    """Take every group to `end`. Each queues again after a chunk, so no core waits between them."""

    def submit(group: int, done: int) -> tuple[int, int, Future[None]]:
        count = min(CHUNK, end - done)
        return group, done + count, pool.submit(lane.advance, group, done=done, count=count)

    queue = deque(submit(group, done) for group in lane.groups)
    while queue:
        group, reached, future = queue.popleft()
        future.result()
        if reached < end:
            queue.append(submit(group, reached))


def _compile_all(lanes: Sequence[Lane], progress: bool) -> None:
    """Compile on all cores, and share the time that it took among the lanes."""

    def timed(lane: Lane) -> float:
        began = time.perf_counter()
        lane.compile()
        return time.perf_counter() - began

    began = time.perf_counter()
    with workers() as pool:
        pending = pool.map(timed, lanes)
        spent = list(
            tqdm(pending, "compiling", len(lanes), leave=False, unit="policy", disable=not progress)
        )
    share = (time.perf_counter() - began) / sum(spent)
    for lane, seconds in zip(lanes, spent, strict=True):
        lane.compile_seconds = share * seconds
