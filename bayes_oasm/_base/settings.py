"""Users' immutable settings, and their form in a results file."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from bayes_oasm._base.user_code import MissingCode, name_of


@dataclasses.dataclass(frozen=True)
class Settings:
    """A frozen dataclass whose fields are checked once, and can be written as JSON."""

    _KINDS: ClassVar[dict[str, type["Settings"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("bayes_oasm."):
            Settings._KINDS[cls.__name__] = cls

    def _keep(self, **checked: Any) -> None:
        """Replace fields by their checked values, from `__post_init__`."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _settings(self) -> dict[str, Any]:
        """Return the class name and the fields. Of a function, only the name is kept."""
        fields = {f.name: _describe(getattr(self, f.name)) for f in dataclasses.fields(self)}
        return {"type": type(self).__name__, **fields}


def restore(saved: Any, code: Mapping[str, Any] | None = None) -> Any:
    """Undo `Settings._settings`, with `MissingCode` for each function that `code` lacks."""
    if not isinstance(saved, dict):
        return saved
    if "function" in saved:
        return (code or {}).get(saved["function"]) or MissingCode(str(saved["function"]))
    fields = {name: restore(value, code) for name, value in saved.items() if name != "type"}
    return Settings._KINDS[saved["type"]](**fields)


def _describe(value: Any) -> Any:
    if isinstance(value, Settings):
        return value._settings()
    if callable(value):
        return {"function": name_of(value)}
    return value


def agrees(saved: Any, given: Any) -> bool:
    """Tell whether settings are the saved ones. A later release may have more fields."""
    if isinstance(saved, dict) and isinstance(given, dict):
        return all(name in given and agrees(value, given[name]) for name, value in saved.items())
    return bool(saved == given)
