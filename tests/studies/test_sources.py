"""Users' files are run as they are now, and their code reaches workers that lack them."""

import importlib
import pickle
import subprocess
import sys

import pytest

from bayes_oasm.studies.benchmark import METHODS
from bayes_oasm.studies.identity import content
from bayes_oasm.studies.names import resolve
from bayes_oasm.studies.remote import packed
from bayes_oasm.studies.sources import Sources
from tests.studies.studies import SMALL, sweep, write_study


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("also_in_session", [False, True])
@pytest.mark.parametrize(
    ("module", "more"),
    [("weights", {}), ("lib.weights", {"lib/__init__.py": ""}), ("lib.weights", {})],
    ids=["module", "package", "namespace"],
)
def test_an_edit_beside_a_file_is_seen(module, more, also_in_session, tmp_path, monkeypatch):
    file = module.replace(".", "/") + ".py"
    write(tmp_path, {"mine.py": f"from {module} import WEIGHT", file: "WEIGHT = 0"} | more)
    monkeypatch.setattr(sys, "dont_write_bytecode", also_in_session)
    if also_in_session:
        monkeypatch.syspath_prepend(tmp_path)
        importlib.import_module(module)
    path, known = list(sys.path), sys.modules.get(module)
    try:
        for value in (1, 2):  # of one size, and within a second
            (tmp_path / file).write_text(f"WEIGHT = {value}")
            assert Sources(tmp_path).load("mine.py:WEIGHT") == value
        assert (sys.path, sys.modules.get(module)) == (path, known)
    finally:
        for name in (module, "lib"):
            sys.modules.pop(name, None)


def test_files_share_what_they_import_and_no_script_is_started(tmp_path):
    text = "from helper import thing\nassert __name__ != '__main__'"
    write(tmp_path, {"a.py": text, "b.py": text, "helper.py": "thing = object()"})
    sources = Sources(tmp_path)
    assert sources.load("a.py:thing") is sources.load("b.py:thing")


def test_a_folder_of_data_hides_no_library(tmp_path):
    write(tmp_path, {"mine.py": "import pytest", "pytest/results.csv": ""})
    assert Sources(tmp_path).load("mine.py:pytest") is pytest


@pytest.mark.slow
def test_an_edit_in_a_package_gives_new_cells(tmp_path, blank_pngs):
    text = SMALL.replace("[0, 1]", "0") + "policy = 'mine.py:ucb'\ninference = 'counts'"
    study, regrets = write_study(tmp_path, text), []
    mine = "from lib.h import L\ndef ucb(belief, step): return L * belief.estimate()"
    for value in ("+1.0", "-1.0", "+1.0"):
        write(tmp_path, {"mine.py": mine, "lib/__init__.py": "", "lib/h.py": f"L = {value}"})
        found = sweep(study, tmp_path / "out")
        regrets.append(found.summary()["regret"].item())
        assert found.reused == (len(regrets) == 3)
    assert regrets[0] == regrets[2] != regrets[1]


def test_every_known_method_travels_unchanged():
    for table in METHODS.values():
        policy = resolve(table["policy"], {}).policy
        assert content(pickle.loads(packed(policy))) == content(policy)


@pytest.mark.slow
def test_the_scheduler_reads_a_call_without_jax():
    code = "import sys, bayes_oasm.studies.remote; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
