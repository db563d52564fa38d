import pytest

from bayes_oasm._sweep.results import Sweep


@pytest.fixture
def unwritten(monkeypatch):
    """Skip the tables' files and the plots, which take longer than a tiny cell."""
    monkeypatch.setattr(Sweep, "_write", lambda self: None)
