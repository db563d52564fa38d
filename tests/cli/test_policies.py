import math
import sys

import pytest

import bayes_oasm as bo
from tests.command import compared, main

MINE = """
import bayes_oasm as bo
from models.logistic import logistic
open("ran", "a").write("x")

def hopeful(belief, step):
    return belief.quantile(0.9)

whole = bo.Policy(bo.NUTS(), hopeful)
"""


@pytest.fixture(autouse=True)
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "broken.py").write_text("x = 1\n1 / 0\n")


def build(*words):
    return compared("--items", "40", *words)[1]


def test_the_names_mean_their_policies():
    assert build() == {
        "linoasm": bo.LinOASM(),
        "ts-laplace": bo.Thompson(bo.Laplace()),
        "ts-nuts": bo.Thompson(bo.NUTS()),
        "ucb-laplace": bo.BayesUCB(bo.Laplace()),
        "ucb-nuts": bo.BayesUCB(bo.NUTS()),
        "oasm": bo.OASM(),
        "epsilon-greedy": bo.EpsilonGreedy(0.1),
    }
    problem, chosen = compared("--items", "40", "--policy", "linoasm-theory")
    assert chosen["linoasm-theory"].norm_bound == pytest.approx(math.hypot(*problem.states.theta))
    bounded = build("--policy", "linoasm-theory", "--policy", "linoasm", "--norm-bound", "2")
    assert list(bounded.values()) == [bo.LinOASM("theory", norm_bound=2), bo.LinOASM()]
    for name, policy in {
        "mixture-ucb": bo.MixtureUCB(),
        "ts-svi": bo.Thompson(bo.SVI()),
        "ucb-svi": bo.BayesUCB(bo.SVI()),
        "greedy": bo.EpsilonGreedy(0),
    }.items():
        assert build("--policy", name) == {name: policy}


@pytest.mark.parametrize(
    ("spec", "policy"),
    [
        ("linoasm:rho=0.5,link=probit", bo.LinOASM(0.5, link="probit")),
        (
            "ts-nuts:prior-scale=2, scale=.5,steps=5",
            bo.Thompson(bo.NUTS(prior_scale=2, steps=5), 0.5),
        ),
        ("ucb-laplace:recursive=true:quantile=0.9", bo.BayesUCB(bo.Laplace(recursive=True), 0.9)),
        ("greedy:transform=adaptive", bo.EpsilonGreedy(0, transform=bo.AdaptiveFeatures())),
    ],
)
def test_options_reach_the_policy_or_its_inference(spec, policy):
    assert build("--policy", spec) == {spec: policy}


def test_feature_flags_reach_every_model():
    chosen = build("--adaptive-features")
    assert chosen.pop("oasm") == bo.OASM()
    assert {policy.transform for policy in chosen.values()} == {bo.AdaptiveFeatures()}
    only = bo.AdaptiveFeatures(scale=False, dependence=False)
    assert build("--intercept")["linoasm"].transform == only


def test_files_give_indices_policies_and_models(tmp_path):
    chosen = build(
        *("--policy", "mine.py:hopeful:inference=svi", "--policy", "mine.py:whole"),
        *("--policy", "linoasm", "--policy", "ts-nuts:model=mine.py:logistic"),
        *("--model", "mine.py:logistic"),
    )
    index, model = chosen["whole"].index, chosen["whole"].inference.model
    assert chosen == {
        "hopeful:inference=svi": bo.Policy(bo.SVI(model=model), index),
        "whole": bo.Policy(bo.NUTS(model=model), index),
        "linoasm": bo.LinOASM(),
        "ts-nuts:model=mine.py:logistic": bo.Thompson(bo.NUTS(model=model)),
    }
    assert (tmp_path / "ran").read_text() == "x"


@pytest.mark.slow
def test_results_of_own_code_calibrate_once_it_is_handed_back(tmp_path, capsys):
    small = ["--items", "40", "--budget", "3", "--episodes", "5", "--runs", "2"]
    assert (
        main(["compare", *small, "--policy", "mine.py:hopeful", "--model", "mine.py:logistic"]) == 0
    )
    (tmp_path / "mine.py").write_text(MINE + "\n")
    command = ["calibrate", "out/results.nc", "--method", "tuned"]
    assert main(command) == 2
    assert "--code FILE.py:logistic" in capsys.readouterr().err
    assert (tmp_path / "ran").read_text() == "x"
    assert main([*command, "--code", "mine.py:logistic"]) == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--policy", "linoasm:rh=1"], "linoasm has no option 'rh'; it takes rho,"),
        (["--policy", "linoasm:0.5"], "write each option once"),
        (["--policy", "ts-nuts:prior_scale=-1"], "ts-nuts: prior_scale must be above 0"),
        (["--policy", "absent.py:f"], "cannot read absent.py"),
        (["--policy", "mine.py:f"], "defines no 'f'; it has ['hopeful']"),
        (["--policy", "mine.py"], "the form file.py:name"),
        (["--policy", "broken.py:x"], "broken.py, line 2: ZeroDivisionError"),
        (["--policy", "mine.py:logistic"], "index must be a function of (belief, step)"),
        (["--policy", "oasm", "--model", "mine.py:logistic"], "only with a Bayesian policy"),
        (["--policy", "oasm", "--intercept"], "need a policy with a model"),
    ],
)
def test_a_bad_policy_gives_one_line(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["compare", *words]))
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
