import io

import pytest

import bayes_oasm as bo
from tests.command import main
from tests.datasets.tastes import write_ratings

ITEMS = "id,x\n007,0\n7,0.1\nfar,9\nnear,0.2\n"


@pytest.fixture
def game(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "items.csv").write_text(ITEMS)

    def game(replies, *words, status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(replies))
        assert main(["play", *words]) == status
        return capsys.readouterr()

    return game


def test_a_game_is_saved_at_every_answer_and_resumed(game):
    new = "--features", "items.csv", "--radius", "0.1", "--budget", "2", "--policy", "oasm"
    printed = game("maybe\n Y \n", *new).out
    assert "Please answer" in printed
    (episode,) = bo.load("agent.nc").open_episodes
    (first,) = episode.answers
    assert (episode.answers, episode.ask()) == ({first: True}, "far")

    printed = game("no\n", *new)
    assert "2/2  Do you like far?" in printed.out
    assert "--features" in printed.err
    assert "You liked 1 of 2, for a return of 3.1." in printed.out
    assert set(printed.out.partition("(2 of 2):")[2].split()) == {"007", "7", "near"} - {first}
    game("s\ny\ny\nn\nq\n", "--games", "3")
    agent = bo.load("agent.nc")
    assert agent.history()["answered"].tolist() == [True, True, False, True, True]
    assert agent.history()["state"].dropna().tolist() == [True, False, True, True]
    assert [list(episode.answers.values()) for episode in agent.open_episodes] == [[False]]


def test_it_plays_on_ratings(game, tmp_path):
    write_ratings(tmp_path / "r.csv")
    game("y\nn\n", "--ratings", "r.csv", "--budget", "2", "--policy", "oasm", "--agent", "a/b.nc")
    assert set(bo.load("a/b.nc").history()["item"]) < set(range(100, 145))


def test_bad_input_is_named(game, results):
    assert "give --ratings or --features" in game("", status=2).err
    assert "--rank applies only" in game("", "--features", "items.csv", "--rank", "2", status=2).err
    results.save("results.nc")
    assert "holds no agent" in game("", "--agent", "results.nc", status=2).err
    assert "not a netCDF-4 file" in game("", "--agent", "items.csv", status=2).err
