"""Section 4.2 of the paper, with Figures 2a and 2b.

python experiments/faces.py genki-szsl/faces.csv
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import claims
from claims import Outcome
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from study import COLOURS, Study, launch, parser_for

import bayes_oasm as bo
from bayes_oasm.datasets.from_faces import read_boxes
from bayes_oasm.datasets.read import Reading

UNIT = 50.0


def covered(outcome: Outcome) -> dict[str, Any]:
    """Count the sensed regions that hold a face, by run and episode."""
    hits = outcome.data["state"].sum("pick")
    return {policy: hits.sel(policy=policy).values for policy in ("OASM", "LinOASM")}


def draw_regions(outcome: Outcome, boxes: Any) -> Figure:
    """Draw Figure 2b, with the face's box in place of the image."""
    run, episode = claims.typical_run(outcome, covered(outcome)), outcome.snapshot
    data = outcome.data.sel(run=run, episode=episode)
    left, top, right, bottom = boxes[int(data["user"])]
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    for ax, policy in zip(axes, ("OASM", "LinOASM"), strict=True):
        picks, hits = (data[name].sel(policy=policy).values for name in ("item", "state"))
        ax.add_patch(Rectangle((left, top), right - left, bottom - top, color="0.8"))
        for number, (item, hit) in enumerate(zip(picks, hits, strict=True), 1):
            u, v = map(int, outcome.problem.item_labels[item].split(","))
            look: dict[str, Any] = {"fc": (COLOURS[policy], 0.4 * hit), "ls": "-" if hit else "--"}
            ax.add_patch(Rectangle((u - 10, v - 10), 20, 20, ec=COLOURS[policy], lw=1.5, **look))
            ax.text(u, v, str(number), ha="center", va="center")
        ax.set(xlim=(0, 100), ylim=(100, 0), aspect="equal", xlabel="u, pixels")
        ax.set_title(f"{policy}: {hits.sum()} of {len(hits)} regions hit", fontsize="medium")
    axes[0].set_ylabel("v, pixels")
    figure.suptitle(
        f"episode {episode} of run {run}, whose lead is the median\n"
        "grey: the face; filled: a hit; dashed: a miss; numbers: the order of picks",
        fontsize="small",
    )
    return figure


def experiment(study: Study, flags: argparse.Namespace) -> None:
    """Judge the claims in the default unit, and then in the others with half the runs."""
    variants = {}
    for unit in dict.fromkeys([UNIT, *flags.units]):
        problem, headline = bo.datasets.faces(flags.faces, budget=7, unit=unit), unit == UNIT
        size = study if headline else study.halved()
        outcome = claims.play(size, f"unit-{unit:g}", problem, headline=headline)
        verdicts = claims.judge(outcome, "facial regions", covered(outcome))
        variants[unit] = outcome, verdicts
        if headline:
            print(f"{problem!r}\n")
            claims.show_headline(outcome, verdicts, digits=4)
            study.draw("2a", claims.draw_returns(outcome))
            study.draw("2b", draw_regions(outcome, read_boxes(flags.faces, Reading())[0]))
    if len(variants) > 1:
        named = {f"unit {unit:g}": variants[unit] for unit in sorted(variants)}
        claims.show_variants("By the features' unit, in pixels", named, 4)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the experiment."""
    parser = parser_for("faces", __doc__, runs=40)
    parser.add_argument("faces", type=Path, help="the GENKI-SZSL release, or a table of its boxes")
    parser.add_argument(
        "--units",
        type=float,
        nargs="*",
        default=[1, 10, 100],
        help=f"the features' units to try besides {UNIT:g} pixels; default %(default)s",
    )
    launch(parser, experiment, argv)


if __name__ == "__main__":
    main()
