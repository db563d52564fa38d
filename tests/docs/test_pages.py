"""The manual's examples run, and its links lead somewhere."""

import ast
import inspect
import re
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest

import bayes_oasm as bo

ROOT = Path(__file__).parents[2]
MANUAL = {page.relative_to(ROOT).as_posix(): page for page in sorted(ROOT.glob("docs/**/*.md"))}
PAGES = {"README.md": ROOT / "README.md"} | MANUAL


def examples(name):
    return re.findall(r"```python\n(.*?)```", PAGES[name].read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_examples_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(name)), {})
    assert capsys.readouterr().out


def test_links_resolve():
    for page in PAGES.values():
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_readme_maps_every_page():
    _, contents = PAGES["README.md"].read_text("utf-8").split("## Manual")
    assert [name for name in MANUAL if f"({name})" not in contents] == []


def test_the_table_of_layers_is_the_contract():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contract = project["tool"]["importlinter"]["contracts"][0]
    expected = [set(re.findall(r"\w+", layer)) - {"__main__"} for layer in contract["layers"]]
    page, listed = PAGES["docs/reference/development.md"].read_text("utf-8"), []
    for number, name in re.findall(r"^\| (\d*) ?\| `(\w+)(?:/|\.py)` \|", page, re.MULTILINE):
        if number:
            listed.append(set())
        listed[-1].add(name)
    assert listed == expected[::-1]


def test_every_public_name_is_in_the_reference():
    reference = PAGES["docs/reference/api.md"].read_text("utf-8")
    assert [name for name in bo.__all__ if f"`{name}" not in reference] == ["__version__"]


def test_the_reference_has_the_real_arguments():
    calls = re.findall(r"`([\w.]+)\((.*?)\)`", PAGES["docs/reference/api.md"].read_text("utf-8"))
    assert len(calls) > 40
    for name, arguments in calls:
        listed = [part.partition("=")[0] for part in arguments.split(", ") if part not in ("", "*")]
        parameters = inspect.signature(attrgetter(name)(bo)).parameters
        real = [one for one in parameters if one != "self" and not one.startswith("_")]
        assert listed == real, name


def defined_in(path):
    """Return the names of a file's functions and classes, and its methods as Class.method."""
    kinds = ast.FunctionDef | ast.ClassDef
    top = [node for node in ast.parse(path.read_text("utf-8")).body if isinstance(node, kinds)]
    inner = {f"{a.name}.{b.name}" for a in top for b in a.body if isinstance(b, kinds)}
    return inner | {node.name for node in top}


def test_every_equation_leads_to_a_function_in_the_linked_file():
    page, equations = PAGES["docs/method/algorithms.md"], set()
    for row in page.read_text("utf-8").splitlines():
        if row.startswith("|") and (link := re.search(r"\]\((\S+\.py)\)", row)):
            first, *_, functions, _ = row.strip("| ").split(" | ")
            names = set(re.findall(r"`(.+?)`", functions))
            assert names, row
            assert names <= defined_in(page.parent / link[1]), row
            equations |= set(first.split(", "))
    assert equations >= {str(number) for number in range(1, 30)}
