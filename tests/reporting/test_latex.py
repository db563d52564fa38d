import pytest

from bayes_oasm.reporting.document import Table
from bayes_oasm.reporting.latex import tabulars
from tests.reporting.pages import typeset

LABELS = [
    "ε-greedy",
    r'<b>$a_b$ & 5% \x {#} ~^|"',
    "[1] *",
    "W" * 70,
    "m" * 70,
    "perturbed_history (pseudo_answers=0.125*)",
    "Müller, Erdős, Łódź, façade",
    "汤普森采样 и Байес 🙂",
    "αβγδεζηθικλμνξπρςστυφχψω ΓΔΘΛΞΠΣΥΦΨΩ µ² ≤",
    "a\nb\x00",
]


def test_labels_become_ascii_and_signs_become_mathematics():
    table = Table(["Policy", "Lead"], [["ε-greedy", "-0.1 (-0.2 to +0.3)"], ["é 中 a-1", "1e-05"]])
    text = tabulars({"": table}, "on ε")
    assert text.isascii()
    assert r"$\varepsilon$-greedy & $-$0.1 ($-$0.2 to $+$0.3) \\" in text
    assert r"\'{e} (U+4E2D) a-1 & 1e-05 \\" in text


@pytest.mark.slow
def test_a_table_of_any_size_and_labels_fits_its_pages(tmp_path):
    labels = [*LABELS, *(f"policy {number}" for number in range(50))]
    cells = [[f"{row}{column:03}.5 ± 12.5" for column in range(len(LABELS))] for row in range(60)]
    table = Table(["Policy", *LABELS], [[x, *row] for x, row in zip(labels, cells, strict=True)])
    text = tabulars({"W" * 200: table, "ε": table}, "a note")
    assert typeset(text, tmp_path) > 2
    for row in cells:
        assert all(text.count(" " + cell.replace("±", r"$\pm$")) == 2 for cell in row)


@pytest.mark.slow
def test_every_character_of_the_common_scripts_compiles(tmp_path):
    codes = [*range(0x530), *range(0x1E00, 0x2300), *range(0xFB00, 0xFB10), *range(0xFF00, 0xFF60)]
    rows = [["".join(map(chr, codes[n : n + 8])), "1"] for n in range(0, len(codes), 8)]
    assert typeset(tabulars({"": Table(["a", "b"], rows)}, ""), tmp_path) > 2


@pytest.mark.slow
def test_the_check_finds_a_table_that_is_too_wide(tmp_path):
    with pytest.raises(AssertionError, match="Overfull"):
        typeset(r"\begin{tabular}{l}" + "W" * 40 + r"\end{tabular}", tmp_path)
