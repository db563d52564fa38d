import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_oasm as bo
from tests.machine import give_the_machine


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/a/b", "a/memory.max"), ("4:cpu,memory:/a/b", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, membership, file):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    (tmp_path / "a" / "b" / "memory.max").write_text("max\n")
    (tmp_path / file).write_text(f"{2**29}\n")
    read_text = Path.read_text

    def read_ours(path, *arguments, **options):
        if path == Path("/proc/self/cgroup"):
            return f"3:pids:/\n{membership}\n"
        if path.is_relative_to("/sys/fs/cgroup"):
            path = tmp_path / path.relative_to("/sys/fs/cgroup")
        return read_text(path, *arguments, **options)

    monkeypatch.setattr(Path, "read_text", read_ours)
    assert len(bo.datasets.synthetic(40).features) == 40
    with pytest.raises(ValueError, match=r"need 1\.3 GiB, and this container allows 0\.5 GiB"):
        bo.datasets.synthetic(10**6)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"1,2,3\n" * 10**5, {}, "r.csv: its text"),
        (gzip.compress(b"1,2,3\n" * 10**5, mtime=0), {}, "r.csv: its text"),
        (b"1,2,3\n" * 20_000, {}, "20,000 lines of 3 cells,"),
        (
            b"".join(b"%d,%d,%d\n" % (i % 400, i // 2, i % 5) for i in range(800)),
            {},
            "400 users and 400",
        ),
        (b"", {"rank": 10**200}, "at rank 10"),
    ],
    ids=range(5),
)
def test_too_much_is_refused_with_its_size(tmp_path, monkeypatch, content, options, message):
    give_the_machine(monkeypatch, 2**20)
    (tmp_path / "r.csv").write_bytes(content)
    with pytest.raises(ValueError, match=f"{message}.* would need .* GiB"):
        bo.datasets.ratings(tmp_path / "r.csv", **options)


def test_a_dense_coverage_is_refused(monkeypatch):
    give_the_machine(monkeypatch, 2**20)
    features = pd.DataFrame({"id": [f"i{n}" for n in range(1000)], "x": np.arange(1000.0)})
    states = pd.DataFrame([np.arange(1000) % 2], columns=features["id"])
    assert bo.datasets.tables(features, states, neighbours=3).objective.covers.nnz == 2998
    with pytest.raises(ValueError, match="1,000 items that each cover about 1,000"):
        bo.datasets.tables(features, states, radius=1000)
