"""How much memory a comparison needs, and how many runs a GPU can take at once."""

from typing import NamedTuple

from bayes_oasm._base.compile import default_device
from bayes_oasm._base.system import cores, require_memory
from bayes_oasm._simulation.loop import CHUNK

_PER_STATE = 2**13  # what JAX spends on keeping a dozen arrays


class ComparisonSize(NamedTuple):
    """The sizes of a comparison. Estimates are in bytes."""

    items: int
    features: int
    budget: int
    episodes: int
    runs: int
    policies: int

    def require_memory(self) -> None:
        """Refuse a job that cannot fit, before any of it is built."""
        runners = self.policies + 1
        # The records are held twice while they are assembled.
        results = self.runs * (
            2 * runners * self.episodes * (13 * self.budget + 16) + 16 * self.items
        )
        catalogue = 3 * 8 * self.items * self.features
        require_memory(
            f"{self.runs:,} runs of {self.episodes:,} episodes on {self.items:,} items with "
            f"{self.features:,} features",
            results
            + catalogue
            + runners * self.runs * self._kept
            + min(cores(), self.runs) * self._working,
        )

    def batch(self) -> int:
        """Return how many runs to compile into one program: 1 on a CPU."""
        device = default_device()
        if device.platform == "cpu":
            return 1
        room = (device.memory_stats() or {}).get("bytes_limit", 2**33)
        if (kept := (self.policies + 1) * self.runs * self._kept) + self._working > room:
            raise ValueError(
                f"{self.runs:,} runs would need {(kept + self._working) / 2**30:,.1f} GiB on the "
                f"GPU, which has {room / 2**30:,.1f} GiB"
            )
        groups = -(-self.runs // max((room - kept) // (2 * (self._working + self._kept)), 1))
        return -(-self.runs // groups)

    @property
    def _kept(self) -> int:
        """What one policy carries between the episodes of one run."""
        rows = max(2 * min(self.items, max(self.episodes * self.budget, 1024)), 64)
        return _PER_STATE + 4 * self.items + 8 * (rows * (self.features + 3) + 4 * self.features**2)

    @property
    def _working(self) -> int:
        """What one run needs besides, while it plays."""
        chunk = CHUNK * (4 * self.budget + 12)  # of outcomes and keys
        return 8 * (self.items * (self.features + 24) + 16 * self.features**2 + chunk)
