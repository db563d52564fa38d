"""Do per-item random effects start as fast as LinOASM, and end as free of misfit as OASM?

python experiments/random_effects_study.py ml-1m/ratings.dat
python experiments/random_effects_study.py ml-latest-small/ratings.csv --out out/small
"""

import argparse
import runpy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from intervals import mean_of
from study import Study, launch, parser_for, show

import bayes_oasm as bo

MODEL = runpy.run_path(str(Path(__file__).parents[1] / "models" / "random_effects.py"))
EFFECTS = "random effects"
POLICIES = {
    EFFECTS: bo.Thompson(bo.NUTS(model=MODEL["random_effects"])),
    "LinOASM": bo.LinOASM(),
    "OASM": bo.OASM(),
    "Thompson": bo.Thompson(),
    "Beta Thompson": bo.variants.beta_thompson(),
    "Thompson, scaled": bo.Thompson(transform=bo.AdaptiveFeatures(dependence=False)),
}


def tabulate(results: bo.Results) -> None:
    """Print mean rewards early, late and in all, and the lead of random effects over each."""
    data, last = results.data, results.data.sizes["episode"]
    late = last - last // 3 + 1
    spans = [(1, max(last // 30, 1)), (late, last), (1, last)]
    rewards = [data["reward"].sel(episode=slice(*span)).mean("episode") for span in spans]
    truth = data["chance"].values[0][data["item"].values]
    misfit = abs(data["predicted"] - truth).sel(episode=slice(late, last))
    rows = []
    for name in data["policy"].values:
        cells = []
        for reward in rewards:
            own = reward.sel(policy=name).values
            lead = mean_of(reward.sel(policy=EFFECTS).values - own)
            gap = f" ({lead.value:+.1f} ± {lead.high - lead.value:.1f})"
            cells.append(f"{own.mean():.1f}" + gap * (name != EFFECTS))
        rows.append([name, *cells, f"{np.mean(misfit.sel(policy=name).values):.3f}"])
    header = ["policy", *(f"episodes {a:,} to {b:,}" for a, b in spans), "late error"]
    show(f"The oracle earns {data['oracle_reward'].values.mean():.1f}", header, rows)
    print(results.summary().loc[EFFECTS, ["divergences", "failures"]].astype(int).to_string())


def experiment(study: Study, flags: argparse.Namespace) -> None:
    """Compare the policies, all with their default settings."""
    tabulate(study.play("effects", bo.datasets.ratings(flags.ratings), POLICIES))


def main(argv: Sequence[str] | None = None) -> None:
    """Run the experiment."""
    parser = parser_for("random_effects_study", __doc__, runs=12)
    parser.add_argument("ratings", type=Path, help="a MovieLens ratings file")
    launch(parser, experiment, argv)


if __name__ == "__main__":
    main()
