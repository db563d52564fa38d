"""The values that pass through compiled code: immutable records, and parts with settings."""

import dataclasses
import functools
import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

T = TypeVar("T")
C = TypeVar("C", bound="Component")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field whose value is part of the compiled code, such as a size."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose fields are arguments of compiled code, not constants."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def widened(tree: T) -> T:
    """Return the leaves as arrays, with all floats of one type and all integers of another."""

    def widen(leaf: ArrayLike) -> jax.Array:
        array = jnp.asarray(leaf)
        if jnp.issubdtype(array.dtype, jnp.floating):
            return array.astype(float)
        return array.astype(int) if jnp.issubdtype(array.dtype, jnp.signedinteger) else array

    return jax.tree.map(widen, tree)


def cast_like(tree: T, example: T) -> T:
    """Return the leaves with the example's types, as a compiled loop needs of what it carries."""
    return jax.tree.map(
        lambda new, old: new if is_key(old) else jnp.asarray(new, old.dtype), tree, example
    )


def is_key(leaf: ArrayLike) -> bool:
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


class _SettingsSignature:
    """What `help` and editors show of an `extensible` class: its settings, as keywords."""

    def __get__(self, instance: object, kind: type["Component"]) -> inspect.Signature | None:
        inherits = kind.__init__ is Component.__init__
        if instance is not None or not inherits or not dataclasses.is_dataclass(kind):
            return None  # `inspect` then reads the signature as usual
        keyword, required = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        settings = [
            inspect.Parameter(name, keyword, default=getattr(kind, name, required), annotation=hint)
            for name, hint in _declared(kind).items()
        ]
        return inspect.Signature(settings, return_annotation=None)


class Component:
    """An object with settings, which can be an argument of compiled code.

    A subclass may declare its settings as annotated attributes, write its own `__init__`, or be a
    dataclass. A built-in component is a pytree whose floats and arrays are the leaves, so that one
    compiled program serves all their values. A user's component has no leaves and is traced anew
    for each call, so its settings stay ordinary Python values inside its methods.
    """

    # Whether a built-in class is written as a user's subclass would be. See `overrides`.
    _is_extension: ClassVar[bool] = False
    # Whether a built-in one's settings reach compiled code. Those of states stay on the host.
    _traces_settings: ClassVar[bool] = True
    __signature__ = _SettingsSignature()

    def __init_subclass__(cls) -> None:
        if _is_built_in(cls):
            jax.tree_util.register_pytree_node(cls, _flatten, functools.partial(_unflatten, cls))
        else:
            jax.tree_util.register_pytree_node(
                cls, lambda own: ((), _Identity(own)), lambda held, _: held.component
            )

    def __init__(self, *values: object, **settings: object) -> None:
        kind, names = type(self), _declared(type(self))
        if unknown := [name for name in settings if name not in names]:
            known = ", ".join(names) or "none"
            raise TypeError(f"{kind.__name__} has no setting {unknown[0]!r}; it has {known}")
        if values and dataclasses.is_dataclass(kind):
            raise TypeError(f"{kind.__name__} takes its settings by name: {', '.join(names)}")
        if len(values) > len(names):
            raise TypeError(f"{kind.__name__} has only {len(names)} settings")
        for name in names:
            if hasattr(kind, name) and not inspect.isdatadescriptor(default := getattr(kind, name)):
                vars(self).setdefault(name, default)
        vars(self).update(zip(names, values, strict=False), **settings)
        lacking = [name for name in names if not hasattr(self, name)]
        if lacking and kind.__init__ is Component.__init__:  # another may yet set them
            raise TypeError(f"{kind.__name__} needs a value for {lacking[0]!r}")
        self.__post_init__()

    def __post_init__(self) -> None:
        """Check the settings."""

    def __repr__(self) -> str:
        settings = (f"{name}={_brief(value)}" for name, value in settings_of(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"

    def _set(self, **checked: object) -> None:
        """Replace settings by their checked values, also in a frozen dataclass."""
        vars(self).update(checked)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def extensible(kind: type[C]) -> type[C]:
    """Make a frozen dataclass that keeps `Component`'s constructor, so subclasses may add settings.

    The constructor and the `repr` that `dataclass` writes would know only this class's own.
    """
    return dataclasses.dataclass(frozen=True, kw_only=True, init=False, repr=False)(kind)


def is_user_component(value: object) -> bool:
    """Tell whether this is a component whose class was written outside the package."""
    return isinstance(value, Component) and not _is_built_in(type(value))


def overrides(component: object, methods: Iterable[str], since: str | None = None) -> bool:
    """Tell whether a user's class defines one of these methods, or a built-in extension does.

    With `since`, only classes below the one that defines that method count. This shows whether an
    inherited method still describes what the object does.
    """
    for kind in type(component).__mro__:
        if since in vars(kind):
            return False
        extends = not _is_built_in(kind) or getattr(kind, "_is_extension", False)
        if extends and any(name in vars(kind) for name in methods):
            return True
    return False


def settings_of(component: Component) -> dict[str, Any]:
    """Return the declared settings by name, and any other public attributes of a user's object."""
    names = list(_declared(type(component)))
    if is_user_component(component):
        names += [name for name in vars(component) if not name.startswith("_")]
    return {name: getattr(component, name) for name in names if hasattr(component, name)}


def with_settings(component: C, **settings: object) -> C:
    """Return a copy with other settings, made by the class's own constructor and checked by it."""
    if not settings:
        return component
    kind = type(component)
    if "__dataclass_fields__" in vars(kind):
        return dataclasses.replace(component, **settings)  # type: ignore[type-var]
    taken = constructor_settings(kind)
    kept = {name: value for name, value in settings_of(component).items() if name in taken}
    return kind(**kept | settings)


def constructor_settings(kind: type) -> list[str]:
    """Return the names of the settings that a component's constructor takes."""
    names: list[str] = []
    for parameter in inspect.signature(kind).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            names.extend(_declared(kind))
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            names.append(parameter.name)
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def evolve(value: T, **attributes: object) -> T:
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


def _attributes(value: object) -> dict[str, object]:
    members = [item for kind in type(value).__mro__ for item in vars(kind).items()]
    slots = [name for name, member in members if inspect.ismemberdescriptor(member)]
    return vars(value) | {name: getattr(value, name) for name in slots if hasattr(value, name)}


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("bayes_oasm.")


def _declared(kind: type) -> dict[str, object]:
    """Return the annotation of each setting, with a class's own before those that it inherits."""
    settings: dict[str, object] = {}
    for base in kind.__mro__:
        for name, hint in inspect.get_annotations(base).items():
            if "ClassVar" not in str(hint) and not name.startswith("_"):
                settings.setdefault(name, hint)
    return settings


def _brief(value: object) -> str:
    shape = getattr(value, "shape", ())
    return f"<array of shape {shape}>" if shape else repr(value)


class _Structure(NamedTuple):
    """What of a built-in component is part of the compiled code."""

    traced: tuple[str, ...]  # the names of the leaves
    static: tuple[tuple[str, int | str | None], ...]


def _flatten(component: Component) -> tuple[list[object], _Structure]:
    attributes = vars(component) if component._traces_settings else {}  # noqa: SLF001
    static = {k: x for k, x in attributes.items() if x is None or isinstance(x, int | str)}
    traced = tuple(sorted(name for name in attributes if name not in static))
    return [attributes[name] for name in traced], _Structure(traced, tuple(sorted(static.items())))


def _unflatten(kind: type[C], structure: _Structure, leaves: Iterable[object]) -> C:
    component = object.__new__(kind)
    vars(component).update(zip(structure.traced, leaves, strict=True), **dict(structure.static))
    return component


class _Identity:
    """Holds a component, and is equal only to another holder of that very object."""

    def __init__(self, component: Component) -> None:
        self.component = component

    def __hash__(self) -> int:
        return id(self.component)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.component is self.component
