"""A scikit-learn estimator, fitted and scored by hand."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from experiments.benchmark.workloads import Workload, pool_and_test, training_sets


def forest(seed: int | None = None) -> RandomForestClassifier:
    return RandomForestClassifier(min_samples_leaf=5, random_state=seed)


def fitted(workload: Workload, indices: range) -> tuple[np.ndarray, np.ndarray]:
    """One forest's training loss and its test losses."""
    train = tuple(values[0] for values in training_sets(workload, indices))
    model = forest(indices[0]).fit(*train)
    train_losses, test_losses = (
        -np.log(model.predict_proba(x)[np.arange(len(y)), y].clip(1e-15))
        for x, y in (train, pool_and_test(workload)[1])
    )
    return train_losses.mean()[None], test_losses[None]
