"""Theorem 1's B and C for networks that gradient descent trained, into the folder "tables" of a store.

python -m experiments.network_terms STORE [pool] [theorem] [fresh]

On a small pool they follow from the exact posterior. On fresh data they are bracketed, for two learners. The noise is
the largest of 0.03, 0.05, 0.1 and 0.2 that raises the test loss of the learner with momentum by less than 2%.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

import gemtheory as gt
from experiments.record import write_table
from gemtheory.network_checks import CONTROLS, SPIRALS, pool_runs, spiral_pool, terms_by_noise

WITH_MOMENTUM = gt.oracles.FreshNetworks(law=SPIRALS.sample, n=30, m=40, noise=0.1, chains=400, steps=2600)
# Without momentum a chain levels off within a few hundred steps, so the time goes to more chains.
PLAIN = replace(WITH_MOMENTUM, learner=gt.oracles.SmallNetwork(momentum=0), chains=1000, steps=600)
LEARNERS = {"plain gradient descent": PLAIN, "with momentum 0.9": WITH_MOMENTUM}
DRAWS, TEST_SIZE = 20_000, 400
TERMS = ("gamma", "test_variance", "train_variance", "squared_bias", "var_train_loss")


def fresh_terms(networks: gt.oracles.FreshNetworks) -> pd.DataFrame:
    """The terms with and without the chains and the weights, and what the noise does to the test loss."""
    runs = networks.run(DRAWS, test_size=TEST_SIZE)
    noiseless = replace(networks, noise=1e-9, chains=0).run(DRAWS, test_size=TEST_SIZE)
    losses_alone = gt.Runs.from_arrays(runs.train_loss, runs.test_losses)
    rows = []
    for method, these in {"chains and weights": runs, "losses alone": losses_alone}.items():
        terms = gt.decompose(these, networks.m).to_dict()
        rows += [{"method": method, "term": term} | terms[term] for term in TERMS]
    for method, these in {"released": runs, "without noise": noiseless}.items():
        rows.append({"method": method, "term": "test_loss"} | vars(gt.estimate(these, "test_loss")))
    return pd.DataFrame(rows)[["method", "term", "value", "low", "high"]]


def theorem_on_the_pool() -> pd.DataFrame:
    """Left side over right side, less one, at each noise that `gemtheory verify` checks."""
    checks = {noise: gt.check_theorem(pool_runs(noise), spiral_pool().m) for noise in CONTROLS}
    rows = [{"noise": noise, "verdict": one.verdict} | vars(one.test.discrepancy) for noise, one in checks.items()]
    return pd.DataFrame(rows)[["noise", "value", "low", "high", "verdict"]]


TABLES = {
    "pool": lambda: terms_by_noise(releases=100_000),
    "theorem": theorem_on_the_pool,
    "fresh": lambda: pd.concat([fresh_terms(networks).assign(learner=name) for name, networks in LEARNERS.items()]),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or TABLES:
        write_table(TABLES[name](), Path(sys.argv[1]), name)
