import gzip

import numpy as np
import pytest

import bayes_oasm as bo
from bayes_oasm._base import system as memory
from bayes_oasm.datasets._neighbours import within


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/a/b", "a/memory.max"), ("4:cpu,memory:/a/b", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, membership, file):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    (tmp_path / "a" / "b" / "memory.max").write_text("max\n")
    (tmp_path / file).write_text(f"{2**29}\n")
    (tmp_path / "cgroup").write_text(f"3:pids:/\n{membership}\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    memory.require_memory("this", 2**29)
    with pytest.raises(ValueError, match=r"need 1\.0 GiB, and this container allows 0\.5 GiB"):
        memory.require_memory("this", 2**30)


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
    monkeypatch.setattr(memory, "_machine", lambda: 2**20)
    (tmp_path / "r.csv").write_bytes(content)
    with pytest.raises(ValueError, match=f"{message}.* would need .* GiB"):
        bo.datasets.ratings(tmp_path / "r.csv", **options)


def test_a_dense_coverage_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "_machine", lambda: 2**20)
    points = np.arange(1000.0)[:, None]
    assert within(points, 1).nnz == 2998
    with pytest.raises(ValueError, match="1,000 items that each cover about 1,000"):
        within(points, 1000)
