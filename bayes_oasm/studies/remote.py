"""How work travels to another process.

Dask's scheduler imports this module to read a call, so nothing here imports JAX before it is used.
"""

import dataclasses
import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle


def packed(value: object) -> bytes:
    """Return the value as bytes, with any code in it that a worker could not import."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(value)
    pickler.dump(list(_registrations(pickler.copied)))
    return file.getvalue()


def call_packed(versions: dict[str, str], function: bytes, argument: bytes) -> object:
    """Return the function's result, or what kept it from being called.

    All is unpacked inside the call, so that a failure is one cell's, and not the worker's.
    """
    from bayes_oasm.runtime.compiler import float64
    from bayes_oasm.studies import identity

    for name, version in identity.versions().items():
        if version != versions.get(name):
            return (
                f"the worker has {name} {version}, and the client {versions.get(name)}. "
                "Install the same versions on both"
            )
    try:
        with float64():  # or JAX's arrays would be cut to single precision
            call, value = _unpacked(function), _unpacked(argument)
    except Exception as error:
        return (
            "your code does not load on the worker, which has none of your other files: "
            f"{explained(error)}"
        )
    return call(value)


def explained(error: BaseException) -> str:
    """Return an error as one line."""
    words = " ".join(str(error).split())
    if isinstance(error, ValueError) and words:
        return words
    return f"{type(error).__name__}: {words}".removesuffix(": ")


class _Pickler(cloudpickle.Pickler):
    """Notes the classes that it sends as copies, and not by name."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.copied: list[type] = []

    def reducer_override(self, value: object) -> object:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.copied.append(value)
        return reduced


def _registrations(classes: list[type]) -> Iterator[Callable[[], object]]:
    """Yield the calls that make pytrees of the copies of those that are pytrees here."""
    from jax import tree_util

    for kind in filter(tree_util.is_tree_node, classes):
        if hasattr(kind, "tree_flatten_with_keys"):
            yield partial(tree_util.register_pytree_with_keys_class, kind)
        elif hasattr(kind, "tree_flatten"):
            yield partial(tree_util.register_pytree_node_class, kind)
        elif dataclasses.is_dataclass(kind):
            # JAX does not tell which fields are leaves, so flatten one that holds their names.
            names = [field.name for field in dataclasses.fields(kind) if field.init]
            leaves = tree_util.tree_leaves(_holding_names(kind, names))
            static = [name for name in names if name not in leaves]
            yield partial(tree_util.register_dataclass, kind, leaves, static)


def _holding_names(kind: type, names: list[str]) -> object:
    example: object = object.__new__(kind)
    for name in names:
        object.__setattr__(example, name, name)
    return example


def _unpacked(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    for register in unpickler.load():
        with suppress(ValueError):  # the class registered itself, or came with an earlier cell
            register()
    return value
