import subprocess
import sys
from pathlib import Path

import pytest

import bayes_oasm as bo
from tests.command import compared, main
from tests.datasets.tastes import write_ratings


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ratings(tmp_path / "r.csv")
    Path("movies.csv").write_text("101,Up\n")
    Path("boxes.csv").write_text("width,height,x,y,side\n100,100,50,50,30\n")
    Path("edges.txt").write_text("a b\nb c\n")
    Path("items.csv").write_text("id,x,note\na,1,p\nb,2,q\nc,9,r\n")
    polish = "id;name;x;łódź\na;A;1;no\nb;B;2;yes\nc;C;2.000;no\n"
    Path("polish.csv").write_text(polish, encoding="cp1250")
    Path("states.csv").write_text("a,b,c\n1,0,1\n")
    Path("covers.csv").write_text("a,p\nb,p\nc,q\n")


def build(flags):
    return compared(*flags.split())[0]


TABLES = "--features items.csv --states states.csv --ignore note --budget 2"


@pytest.mark.parametrize(
    ("flags", "facts"),
    [
        ("--items 30 --budget 2", ["30 items", "budget=2"]),
        ("--ratings r.csv --rank 2 --items 9", ["9 items, 2 features", "titles from movies.csv"]),
        (
            "--ratings r.csv --no-titles --threshold 3.5 --radius 0.3 --penalty 0.2",
            ["Labels: ids", "threshold 3.5", "radius 0.3", "penalty 0.2"],
        ),
        ("--ratings r.csv --neighbours 4", ["covers 4.0", "user = 'user', item = 'item'"]),
        (
            "--ratings r.csv --columns user=item,item=0 --no-titles --neighbours 4",
            ["by 45 users of 70 items"],
        ),
        ("--graph edges.txt --budget 1 --columns source=1 target=0", ["source = column 1"]),
        (
            "--features polish.csv --states states.csv --budget 1 --encoding cp1250 --decimal ,",
            ["title = 'name'", "'łódź' as 0/1", "norm is 2000"],
        ),
        ("--faces boxes.csv --unit 10", ["budget=7", "units of 10 pixels"]),
        ("--graph edges.txt --budget 1 --undirected --miss 0", ["2 undirected", "miss=0)"]),
        ("--graph edges.txt --budget 1 --states states.csv", ["PopulationStates"]),
        (f"{TABLES} --radius 0.5 --standardize", ["radius 0.5", "2 features"]),
        (f"{TABLES} --covers covers.csv", ["2 elements"]),
    ],
)
def test_every_flag_reaches_its_loader(files, flags, facts):
    printed = str(build(flags))
    assert [fact for fact in facts if fact not in printed] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ratings a --graph b", "--ratings and --graph each choose the problem"),
        ("--faces a --rank 3", "--rank applies only with --ratings or --clicks, not with --faces"),
        ("--graph a --items 3", "--items applies only with a generated problem or --ratings"),
        ("--no-titles", "--no-titles applies only with --ratings or --features"),
        ("--ratings a --states b", "--states applies only with --graph or --features"),
        ("--ratings a --radius 1 --neighbours 2", "--radius does not apply with --neighbours"),
        ("--ratings a --columns user", "--columns takes each role once"),
        ("--ratings a --columns user=a --columns user=b", "--columns takes each role once"),
        ("--features a", "--features needs --states"),
        ("--features a --states b --covers c --radius 1", "--radius does not apply with --covers"),
    ],
)
def test_flags_that_do_not_apply_are_refused(flags, message, capsys):
    assert main(["compare", *flags.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_options_in_a_study(files):
    def sweep(options):
        study = {"problems": {"it": options}, "policies": ["oasm"], "episodes": 1, "runs": 1}
        return bo.sweep(study, progress=False)

    options = {"graph": "edges.txt", "budget": 1, "undirected": True}
    found = sweep(options | {"columns": "source=1, target=0"})
    results = bo.load(found.out / found.table()["cell"][0])
    assert results.objective.covers.nnz == 7
    assert "'b' to 'a'" in results.settings["description"]
    for wrong, message in [
        ({"budgte": 1}, "has no option 'budgte'"),
        ({"unit": 1}, "'unit' applies only with 'faces'"),
        ({"states": 3}, "'states' must be the path"),
        ({"undirected": "false"}, "undirected must be True or False"),
    ]:
        with pytest.raises(ValueError, match=message):
            sweep(options | wrong)


def test_the_flags_import_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "bayes_oasm", "compare", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "--ratings" in done.stdout
    assert "argparse" in done.stderr
    assert "numpy" not in done.stderr
