import gc
import os
from importlib.metadata import version
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings
from matplotlib.figure import Figure

import bayes_oasm as bo
from tests.problems import small_problem

# The tests' problems are tiny, so compiling is nearly all of their time. JAX 0.10 compiles fastest
# with its older code generator, which later versions lack.
_OLDER = " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10.")
os.environ.setdefault(
    "XLA_FLAGS",
    f"--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true{_OLDER}",
)
os.environ["BAYES_OASM_CACHE"] = ""  # commands under test leave the user's cache alone
gc.set_threshold(100_000)  # tracing makes many objects that stay
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BAYES_OASM_DATA")
    if not folder:
        pytest.skip("set BAYES_OASM_DATA to the folder of real data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def results():
    policies = {"lin": bo.LinOASM(regularization=4.0), "ts": bo.Thompson(), "oasm": bo.OASM()}
    return bo.compare(small_problem(labelled=True), policies, 40, 5, seed=3, progress=False)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def blank_pngs(monkeypatch):
    """Leave PNG files empty, since drawing one takes longer than a tiny comparison."""
    save = Figure.savefig

    def savefig(figure, target, **options):
        if str(target).endswith(".png"):
            return Path(target).touch()
        return save(figure, target, **options)

    monkeypatch.setattr(Figure, "savefig", savefig)
