"""The values that pass through compiled code: immutable records, and parts with settings."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field whose value is part of the compiled code, such as a size."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose fields are arguments of compiled code, not constants."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def widened(tree: T) -> T:
    """Return the leaves as arrays, with all floats of one type and all integers of another."""

    def widen(leaf: Any) -> jax.Array:
        array = jnp.asarray(leaf)
        kinds = {jnp.floating: float, jnp.signedinteger: int}
        wide = [wide for kind, wide in kinds.items() if jnp.issubdtype(array.dtype, kind)]
        return array.astype(wide[0]) if wide else array

    return jax.tree.map(widen, tree)


def cast_like(tree: T, example: T) -> T:
    """Return the leaves with the example's types, as a compiled loop needs of what it carries."""
    return jax.tree.map(
        lambda new, old: new if is_key(old) else jnp.asarray(new, old.dtype), tree, example
    )


def is_key(leaf: Any) -> bool:
    """Tell whether an array holds random keys."""
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def key_bits(leaf: Any) -> Any:
    """Return an array as it is, or a key's bits, which NumPy can hold."""
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def with_key_type(bits: Any, example: Any) -> Any:
    """Undo `key_bits`, for an array that is like the example."""
    if not is_key(example):
        return bits
    return jax.random.wrap_key_data(jnp.asarray(bits), impl=jax.random.key_impl(example))


def select(condition: jax.Array, yes: T, no: T) -> T:
    """Return one of two pytrees of the same structure, by a traced condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


class Component:
    """An object with settings, which can be an argument of compiled code.

    A subclass may declare its settings as annotated attributes, write its own `__init__`, or be a
    dataclass. A built-in component is a pytree whose floats and arrays are the leaves, so that one
    compiled program serves all their values. A user's component has no leaves and is traced anew
    for each call, so its settings stay ordinary Python values inside its methods.
    """

    def __init_subclass__(cls) -> None:
        if _is_built_in(cls):
            jax.tree_util.register_pytree_node(cls, _flatten, functools.partial(_unflatten, cls))
        else:
            jax.tree_util.register_pytree_node(cls, _box, lambda box, _: box())

    def __init__(self, *values: Any, **settings: Any) -> None:
        names = _declared(type(self))
        if unknown := [name for name in settings if name not in names]:
            known = ", ".join(names) or "none"
            raise TypeError(f"{type(self).__name__} has no setting {unknown[0]!r}; it has {known}")
        if len(values) > len(names):
            raise TypeError(f"{type(self).__name__} has only {len(names)} settings")
        vars(self).update(zip(names, values, strict=False), **settings)
        if lacking := [name for name in names if not hasattr(self, name)]:
            raise TypeError(f"{type(self).__name__} needs a value for {lacking[0]!r}")
        self.__post_init__()

    def __post_init__(self) -> None:
        """Check the settings."""

    def __repr__(self) -> str:
        settings = (f"{name}={_brief(value)}" for name, value in settings_of(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"

    def _set(self, **checked: Any) -> None:
        """Replace settings by their checked values, also in a frozen dataclass."""
        vars(self).update(checked)


def is_user_component(value: Any) -> bool:
    """Tell whether this is a component whose class was written outside the package."""
    return isinstance(value, Component) and not _is_built_in(type(value))


def overrides(component: object, methods: Iterable[str], since: str | None = None) -> bool:
    """Tell whether a user's class defines one of these methods, or a class of `bo.variants`.

    With `since`, only classes below the one that defines that method count. This shows whether an
    inherited method still describes what the object does.
    """
    for kind in type(component).__mro__:
        if since in vars(kind):
            return False
        extends = not _is_built_in(kind) or kind.__module__.startswith("bayes_oasm.variants.")
        if extends and any(name in vars(kind) for name in methods):
            return True
    return False


def settings_of(component: Component) -> dict[str, Any]:
    """Return the declared settings by name, and any other public attributes of a user's object."""
    names = _declared(type(component))
    if is_user_component(component):
        names += [name for name in vars(component) if not name.startswith("_")]
    return {name: getattr(component, name) for name in names if hasattr(component, name)}


def with_settings(component: T, **settings: Any) -> T:
    """Return a copy with other settings, made by the class's own constructor and checked by it."""
    kind: Any = type(component)
    if not settings:
        return component
    if dataclasses.is_dataclass(kind) and "__dataclass_fields__" in vars(kind):
        return dataclasses.replace(component, **settings)  # type: ignore[type-var]
    arguments = settings_of(component) | settings  # type: ignore[arg-type]
    taken = constructor_settings(kind)
    return kind(**{name: x for name, x in arguments.items() if name in taken or name in settings})


def constructor_settings(kind: type) -> list[str]:
    """Return the names of the settings that a component's constructor takes."""
    parameters = inspect.signature(kind).parameters.values()
    named = [
        one.name for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
    ]
    inherits = hasattr(kind.__init__, "__wrapped__")  # type: ignore[misc]  # see takes_added_settings
    passes_on = any(one.kind is one.VAR_KEYWORD for one in parameters) or inherits
    if passes_on:
        named += _declared(kind)
    return [name for name in dict.fromkeys(named) if not name.startswith("_")]


def evolve(value: T, **attributes: Any) -> T:
    """Return a shallow copy with these attributes, which are not checked."""
    changed = object.__new__(type(value))
    for name, attribute in (_attributes(value) | attributes).items():
        object.__setattr__(changed, name, attribute)
    return changed


def snapshot(value: T) -> T:
    """Return a copy of a component and of those in it, which later assignments leave alone."""
    if not isinstance(value, Component):
        return value
    return evolve(value, **{name: snapshot(part) for name, part in _attributes(value).items()})


def takes_added_settings(kind: type[T]) -> type[T]:
    """Let a built-in dataclass's constructor take the settings that a plain subclass declares."""
    original = kind.__init__

    @functools.wraps(original)
    def init(self: Any, *values: Any, **settings: Any) -> None:
        added = set(_declared(type(self))) - set(self.__dataclass_fields__)
        vars(self).update({name: settings.pop(name) for name in added & set(settings)})
        original(self, *values, **settings)

    kind.__init__ = init  # type: ignore[method-assign, assignment]
    return kind


def _attributes(value: Any) -> dict[str, Any]:
    members = [item for kind in type(value).__mro__ for item in vars(kind).items()]
    slots = [name for name, member in members if inspect.ismemberdescriptor(member)]
    return vars(value) | {name: getattr(value, name) for name in slots if hasattr(value, name)}


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("bayes_oasm.")


def _declared(kind: type) -> list[str]:
    annotations = [item for base in kind.__mro__ for item in inspect.get_annotations(base).items()]
    names = [name for name, hint in annotations if "ClassVar" not in str(hint)]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def _brief(value: Any) -> str:
    return f"<array of shape {value.shape}>" if getattr(value, "shape", ()) else repr(value)


def _flatten(component: Component) -> tuple[list[Any], Any]:
    # States keep the user's tables on the host, and compiled code gets the result of `init`.
    attributes = vars(component) if getattr(component, "_traces_settings", True) else {}
    static = {k: x for k, x in attributes.items() if x is None or isinstance(x, int | str)}
    traced = tuple(sorted(name for name in attributes if name not in static))
    return [attributes[name] for name in traced], (traced, tuple(sorted(static.items())))


def _unflatten(kind: type, structure: Any, children: Iterable[Any]) -> Any:
    component: Any = object.__new__(kind)
    vars(component).update(zip(structure[0], children, strict=True), **dict(structure[1]))
    return component


def _box(component: Component) -> tuple[tuple[()], Callable[[], Component]]:
    return (), _Identity(component)


class _Identity:
    """Holds an object, and is equal only to another holder of that very object."""

    def __init__(self, value: Component) -> None:
        self._value = value

    def __call__(self) -> Component:
        return self._value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other() is self._value
