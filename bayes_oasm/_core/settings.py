"""Users' immutable settings, and their form in a results file."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Settings:
    """A frozen dataclass whose fields are checked once, and can be written as JSON."""

    def _keep(self, **checked: Any) -> None:
        """Replace fields by their checked values, from `__post_init__`."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def _settings(self) -> dict[str, Any]:
        """Return the class name and the fields. Of a function, only the name is kept."""
        fields = {f.name: _describe(getattr(self, f.name)) for f in dataclasses.fields(self)}
        return {"type": type(self).__name__, **fields}


def _describe(value: Any) -> Any:
    if isinstance(value, Settings):
        return value._settings()
    if callable(value):
        return {"function": getattr(value, "__name__", type(value).__name__)}
    return value
