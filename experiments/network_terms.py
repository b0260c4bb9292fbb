"""Theorem 1's B and C for networks that gradient descent trained, into experiments/recorded_terms.

python -m experiments.network_terms

On a small pool they follow from the exact posterior. On fresh data they are bracketed, for two learners. The noise is
the largest of 0.03, 0.05, 0.1 and 0.2 that raises the test loss of the learner with momentum by less than 2%.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import gemtheory as gt
from gemtheory.network_checks import SPIRALS, terms_by_noise

RECORDED_TERMS = Path(__file__).with_name("recorded_terms")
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


if __name__ == "__main__":
    RECORDED_TERMS.mkdir(exist_ok=True)
    terms_by_noise(releases=100_000).to_csv(RECORDED_TERMS / "pool.csv", index=False, float_format="%.4g")
    fresh = [fresh_terms(networks).assign(learner=name) for name, networks in LEARNERS.items()]
    pd.concat(fresh).to_csv(RECORDED_TERMS / "fresh.csv", index=False, float_format="%.4g")
