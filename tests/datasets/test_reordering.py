"""Reordered rows or columns, or a path's DataFrame, give the same problem or a refusal."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_oasm as bo

pytestmark = pytest.mark.filterwarnings("ignore::bayes_oasm.DataWarning")

RANDOM = np.random.default_rng(0)
PAIRS = pd.DataFrame(np.argwhere(RANDOM.random((30, 12)) < 0.5), columns=["user", "item"])
NAMES = np.array(["% off", "# 1 hit", *"abcdefghij"])
NAMED = PAIRS.assign(item=NAMES[PAIRS["item"]])
MARKS = RANDOM.random(len(PAIRS)) < 0.6
CORNER = RANDOM.integers(0, 50, (2, 20))
TABLES = {
    "ratings": [
        table.assign(rating=RANDOM.integers(1, 11, len(PAIRS)) / 2, timestamp=10**9 + PAIRS.index)
        for table in (PAIRS, NAMED)
    ],
    "clicks": [
        NAMED.assign(clicked=np.where(MARKS, "x", "")),
        PAIRS.assign(state=np.where(MARKS, "hit", "miss")),
    ],
    "graph": [
        table.set_axis(["from", "to"], axis=1).assign(weight=0.5) for table in (PAIRS, NAMED)
    ],
    "faces": [
        pd.DataFrame({"width": 100, "height": 90, "left": CORNER[0], "top": CORNER[1]}).assign(
            right=CORNER[0] + 30, bottom=CORNER[1] + 30
        )
    ],
}


def contents(loader, *sources):
    options = {"rank": 2} if loader in ("ratings", "clicks") else {}
    problem = getattr(bo.datasets, loader)(*sources, budget=1, **options)
    order = np.argsort(problem.item_labels.astype(str))
    states = getattr(problem.states, "table", np.zeros((1, len(order))))[:, order]
    features = pd.DataFrame(problem.features, problem.item_labels, problem.feature_labels)
    return features.iloc[order].sort_index(axis=1).round(6).to_dict(), sorted(states.tolist())


def saved(table, path, seed):
    random = np.random.default_rng(seed)
    mixed = table.iloc[random.permutation(len(table)), random.permutation(table.shape[1])]
    mixed.to_csv(path, index=seed % 2 == 0)
    return path


@pytest.mark.parametrize("loader", TABLES)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_a_header_of_known_names_makes_order_irrelevant(tmp_path_factory, loader, seed):
    for table in TABLES[loader]:
        path = saved(table, tmp_path_factory.getbasetemp() / "mixed.csv", seed)
        assert contents(loader, path) == contents(loader, pd.read_csv(path))
        assert contents(loader, path) == contents(loader, table)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), numbered=st.booleans())
def test_so_it_is_for_items_and_their_states(tmp_path_factory, seed, numbered):
    random, folder = np.random.default_rng(1), tmp_path_factory.getbasetemp()
    ids = np.arange(12)[::-1] if numbered else NAMES
    items = pd.DataFrame({"item_id": ids, "x": random.normal(size=12), "kind": list("uvw") * 4})
    states = pd.DataFrame(1 * (random.random((9, 12)) < 0.4), columns=ids)
    paths = saved(items, folder / "items.csv", seed), saved(states, folder / "states.csv", seed)
    assert contents("tables", *paths) == contents("tables", items, states)
    assert contents("tables", *paths) == contents("tables", *map(pd.read_csv, paths))


@pytest.mark.parametrize("loader", ["ratings", "graph"])
@pytest.mark.parametrize("named", [0, 1])
def test_a_frame_whose_first_row_became_its_labels_is_refused(tmp_path, loader, named):
    table = TABLES[loader][named].iloc[5:, :3]
    table.to_csv(path := tmp_path / "bare.csv", header=False, index=False)
    assert contents(loader, path) == contents(loader, pd.read_csv(path, header=None))
    assert contents(loader, path) == contents(loader, table)
    with pytest.raises(ValueError, match="read it with header=None"):
        contents(loader, pd.read_csv(path))
