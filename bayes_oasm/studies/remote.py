"""The call that other processes get. Dask's scheduler imports it too, so JAX comes later."""

import pickle
from typing import Any


def play_packed(wanted: dict[str, str], problem: bytes, order: bytes) -> Any:
    """Play a cell, with its policy made anew from the client's sources."""
    from bayes_oasm.runtime.compiler import float64
    from bayes_oasm.studies.identity import versions
    from bayes_oasm.studies.job import explained, muted, play

    for name, version in versions().items():
        if version != wanted.get(name):
            return (
                f"the worker has {name} {version}, and the client {wanted.get(name)}. "
                "Install the same versions on both"
            )
    with muted():
        try:
            with float64():  # or JAX's arrays would be cut to single precision
                unpacked, (policy, request) = pickle.loads(problem), pickle.loads(order)
        except Exception as error:
            return (
                "your code does not load on the worker, which has none of your other files: "
                f"{explained(error)}"
            )
        return play(unpacked, policy, request)
