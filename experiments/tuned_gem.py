"""GEM against ERM on Fashion-MNIST, after each has had the same number of candidates on validation data.

python -m experiments.tuned_gem STORE [mlp] [cnn]

The paper's claim is about accuracy, so accuracy chooses. The control is step-matched ERM at GEM's chosen settings: it
takes GEM's step sizes without GEM's reweighting of examples. The calibrated loss takes the temperature out.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import gemtheory as gt
from experiments.record import write_table

SETTINGS = Path(__file__).with_name("evidence") / "tuned.toml"
TUNING_DRAWS = 3
LOWEST_RATE, HIGHEST_RATE = 0.002, 0.162
PAPERS_STRENGTHS = ((0.002, 0.01), (0.005, 0.05), (0.01, 0.2))  # λ and β for ImageNet, CIFAR-100 and scarce data


def rates(count: int) -> list[float]:
    return [float(f"{rate:.2g}") for rate in np.geomspace(LOWEST_RATE, HIGHEST_RATE, count)]


GRIDS = {
    "erm": {"lr": rates(15)},
    "gem": [{"lr": rates(5), "lam": [lam], "beta": [beta]} for lam, beta in PAPERS_STRENGTHS],
}


def run_tuned(network: str, store: Path) -> gt.Runs:
    """Tune, run the winners and the control, and keep the table of candidates in the store."""
    tuned = gt.tune(gt.read_study(SETTINGS).studies[network], GRIDS, store, draws=TUNING_DRAWS, by="accuracy")
    write_table(tuned.tuning.to_frame(), store, f"tuning-{network}")
    chosen = tuned.tuning.chosen["gem"]
    control = gt.Method(gt.StepMatchedERM(chosen["lam"], chosen["beta"]), lr=chosen["lr"])
    return gt.run(replace(tuned, objectives=tuned.objectives | {"step_matched_erm": control}), store)


if __name__ == "__main__":
    for name in sys.argv[2:] or ("mlp", "cnn"):
        print(gt.compare(run_tuned(name.upper(), Path(sys.argv[1]))))
