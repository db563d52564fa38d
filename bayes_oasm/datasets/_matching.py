"""Matching one file's ids to another's, as text."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from bayes_oasm._base.warnings import DataWarning, warn
from bayes_oasm.datasets._cells import loose
from bayes_oasm.datasets._folders import Place


class Catalogue(NamedTuple):
    """Each item's position by its id, and where those ids come from."""

    places: dict[str, int]
    source: str

    @classmethod
    def of(cls, ids: list[str], source: str) -> "Catalogue":
        return cls({key: place for place, key in enumerate(ids)}, source)

    def lacking(self, given: Collection[str]) -> list[str]:
        """Return the items that are not among the `given` ids."""
        known = set(given)
        return [key for key in self.places if key not in known]

    def respelt(self, header: list[str]) -> list[str]:
        """Return a header with ids in the items' letter case, where only one item can be meant."""
        counts = Counter(key.casefold() for key in self.places)
        keys = {key.casefold(): key for key in self.lacking(header) if counts[key.casefold()] == 1}
        return [keys.get(name.casefold(), name) for name in header]

    def misspelt(self, given: Collection[str]) -> str:
        """Return a hint if an item is among `given` in another spelling only, or else nothing."""
        spellings = {loose(key): key for key in given if key not in self.places}
        for key in self.lacking(given):
            if (other := spellings.get(loose(key))) is not None:
                return f"Ids are matched as text, so {other!r} is not {key!r}."
        return ""

    def error(self, where: str, given: Collection[str], hint: str) -> ValueError:
        """Return the error for ids that lack some items."""
        lacking = self.lacking(given)
        return ValueError(
            f"{where} lacks {len(lacking):,} of the {len(self.places):,} items in {self.source}, "
            f"first {lacking[0]!r}. {self.misspelt(given) or hint}"
        )

    def warn_of_others(self, path: Place, given: Collection[str], what: str) -> None:
        """Say which of the `given` ids are left out, since they are no items."""
        if others := [key for key in given if key not in self.places]:
            warn(
                f"{path}: left out {len(others):,} {what}{'s' * (len(others) > 1)} with no item "
                f"in {self.source}, first {others[0]!r}",
                DataWarning,
            )
