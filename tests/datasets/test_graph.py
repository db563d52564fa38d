import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import zscore

import bayes_oasm as bo

CLEAN = "1 2\n1 10\n10 2\n"
COVERS = [[1, 1, 1], [0, 1, 0], [0, 1, 1]]


@pytest.fixture
def load(tmp_path):
    def load(content=CLEAN, states=None, **options):
        (tmp_path / "edges.txt").write_text(content)
        if states:
            (tmp_path / "states.csv").write_text(states)
        states = states and tmp_path / "states.csv"
        return bo.datasets.graph(tmp_path / "edges.txt", states, **{"budget": 1, **options})

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "10 2\n2 2\n1 10\n1 2\n1 2\n",
        "# Directed graph: x\n# FromNodeId\tToNodeId\n" + CLEAN.replace(" ", "\t"),
        "% asym unweighted\n% 3 3 3\n" + CLEAN,
        "%%MatrixMarket matrix coordinate pattern general\n%\n99 99 3\n" + CLEAN,
        "My network\nSource,Target\n" + CLEAN.replace(" ", ","),
        "Edges, 2020\nfrom;to;weight\n1;2;0,5\n1;10;0,5\n10;2;1,5\n",
        ",weight,target,source\n0,1,2,1\n1,1,10,1\n2,1,2,10\n",
        ",,source,target\n,,1,2\n,,1,10\n,,10,2\n",
        "node1 node2\n" + CLEAN,
        "from to\n1 2\n1 10\nfrom to\n10 2.0\n",
        "1 2\n1.0 1.0E+01\n10 \uff12\n",
        "1,2\n# 1,3\n1,10\n# then, more\n10,2\n",
        "1 2 {}\n1 10 {}\n10 2 {}\n",
        CLEAN.replace("\n", " {'weight': 2, 'k': 1}\n"),
        "1 2 {}\n1 10 {'a': 'x; y', 'b': {'c': 1}}\n10 2 {'weight': 2}\n",
        CLEAN.replace(" ", ",").replace("\n", ",{'weight': 2, 'k': 1}\n"),
        CLEAN.replace(" ", ",").replace("\n", ",\"{'a': 2, 'b': {'c': 1}}\"\n"),
        CLEAN.replace("\n", " 0,5\n"),
        CLEAN.replace("\n", " friend,colleague\n"),
        "Report;2024;Q1\n" + CLEAN.replace(" ", ";"),
        "Report;2024;Q1\n" + CLEAN.replace(" ", ";").replace("\n", ";1\n"),
        "# Directed graph, made from an undirected one\n" + CLEAN,
        "# undirected: false\n" + CLEAN,
    ],
)
def test_every_form_gives_the_same_graph(load, content):
    problem = load(content)
    assert problem.item_labels.tolist() == [1, 2, 10]
    assert problem.objective.covers.toarray().tolist() == COVERS
    np.testing.assert_array_equal(problem.features, load().features)


@pytest.mark.parametrize(
    "content",
    [
        "# Undirected graph: ../../data/output/com-dblp.ungraph.txt\n# Nodes: 3 Edges: 3\n" + CLEAN,
        "#UNDIRECTED\n" + CLEAN,
        "% sym unweighted\n" + CLEAN,
        "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 3\n" + CLEAN,
        "Source Target Type\n" + CLEAN.replace("\n", " Undirected\n"),
    ],
)
def test_a_file_may_declare_itself_undirected(load, content):
    assert load(content).objective.covers.toarray().all()
    assert "3 undirected edges" in load(content).description


def test_a_doubtful_first_row_is_settled_by_the_columns(load):
    edges = "manager,employee\nann,bob\nbob,cy\n"
    named = load(edges, columns={"source": "manager", "target": "employee"})
    assert named.item_labels.tolist() == ["ann", "bob", "cy"]
    assert len(load(edges, columns={"source": 0, "target": 1}).features) == 5
    assert len(load("u1,u2\nu3,u4\nu4,u5\n").features) == 5


def test_attributes_are_no_part_of_a_name(load):
    problem = load("a b {'weight': 2, 'k': 1}\nb c {'weight': 3, 'k': 1}\n")
    assert problem.item_labels.tolist() == ["a", "b", "c"]


def test_row_numbers_are_refused_and_columns_can_be_chosen(load):
    rows = "".join(f"{i},{i % 3},{i % 4}\n" for i in range(12))
    with pytest.raises(ValueError, match="may be row numbers"):
        load(rows)
    assert len(load(rows, columns={"source": 1, "target": 2}).features) == 4
    named = load("b,a\n2,1\n10,1\n2,10\n", columns={"source": "a", "target": "b"})
    assert named.objective.covers.toarray().tolist() == COVERS


def test_names_direction_and_miss(load):
    problem = load("person,friend\nAnn Li,bob\nbob,007\n", undirected=True, miss=0)
    assert problem.item_labels.tolist() == ["007", "Ann Li", "bob"]
    assert problem.objective.covers.toarray().tolist() == [[1, 0, 1], [0, 1, 1], [1, 1, 1]]
    assert (problem.objective.miss, load().objective.miss) == (0, 0.1)
    with pytest.warns(bo.DataWarning, match="line 1: taking 'who', 'whom' as a header"):
        assert load("who whom\n" + CLEAN).objective.covers.toarray().tolist() == COVERS


def test_acceptance_is_simulated_unless_states_are_given(load):
    assert "acceptance is simulated" in load().description
    assert load().states.theta.tolist() == [-2, -3, 1, 2, -2, 1, -1]
    observed = load(states="campaign,10,1,2\na,yes,no,no\nb,no,no,yes\n")
    assert observed.states.table.tolist() == [[0, 0, 1], [0, 1, 0]]
    assert "is simulated" not in observed.description
    with pytest.raises(ValueError, match=r"lacks 1 of the 3 items in .*edges\.txt, first '10'"):
        load(states="1,2\n0,1\n")


def test_features_are_degrees_and_eigenvectors(load):
    group = np.repeat(np.arange(5), [10, 15, 22, 32, 45])
    linked = np.random.default_rng(0).random((124, 124)) < np.where(
        group[:, None] == group, 0.8, 0.01
    )
    np.fill_diagonal(linked, False)
    features = load("".join(f"{a} {b}\n" for a, b in np.argwhere(linked))).features * np.sqrt(7)
    degrees = zscore(np.log1p([linked.sum(axis=1), linked.sum(axis=0)]).T)
    np.testing.assert_allclose(features[:, :3], np.column_stack([np.ones(124), degrees]))
    links = linked | linked.T
    weights = (links.sum(axis=1) + links.sum() / 124) ** -0.5
    vectors = np.linalg.eigh(weights[:, None] * links * weights)[1][:, :-6:-1]
    directions = zscore(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))[:, 1:]
    assert (np.abs((directions * features[:, 3:]).mean(axis=0)) > 0.99).all()


@pytest.mark.parametrize(
    ("row", "message"),
    [("3 1O", "'1O' counts as a person"), ("1 02", "'02' and '2' are two")],
)
def test_a_mistyped_id_is_announced(load, row, message):
    with pytest.warns(bo.DataWarning, match=message):
        load(CLEAN + row)


def test_a_ring_has_finite_features(load):
    features = load("".join(f"{i} {(i + 1) % 30}\n" for i in range(30))).features
    assert (features**2).sum(axis=1).mean() == pytest.approx(1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n", "is empty"),
        ("source,target\n", "no rows"),
        ("1\n2\n", "line 1: expected two ids"),
        (CLEAN + "4\n", "line 4: it has 1 cell,"),
        (CLEAN + "4 5 6\n", "line 4: it has 3 cells"),
        (CLEAN + "4 #REF!\n", "line 4: the person is missing"),
        ("manager,employee\nann,bob\nbob,cy\n", "line 1: .* may be a header .* source=0,target=1"),
        ("0,1\nann,bob\nbob,cy\n", "line 1: .* may be a header"),
        ("from,to\n1,2\nto,from\n3,2\n", "line 2: '1', '2' is like the data, but above line 3"),
        (CLEAN + "4 NA\n", "line 4: the person is missing"),
        ("0 1 0 1 1\n1 0 0 0 1\n", "line 1: expected two ids, but it has 5 cells"),
    ],
)
def test_a_bad_edge_list_is_refused(load, content, message):
    with pytest.raises(ValueError, match=f"edges.txt.*{message}"):
        load(content)


def test_the_best_connected_are_not_the_best_picks(real_data):
    problem = bo.datasets.graph(real_data / "email-eu-core" / "email-Eu-core.txt")
    reach = problem.objective.covers.sum(axis=1)
    assert (len(reach), reach.sum()) == (1005, 25571 - 642 + 1005)
    gain = reach * (0.1 + 0.9 * expit(problem.features @ problem.states.theta))
    assert np.sort(gain)[-5:].sum() > 1.3 * gain[np.argsort(reach)[-5:]].sum()
