"""A workload as a gemtheory study."""

from functools import partial
from pathlib import Path

import gemtheory as gt
from experiments.benchmark.torch_peers import Perceptron
from experiments.benchmark.workloads import BETA, LAM, LR, Workload, fashion


def study(workload: Workload, scratch: Path, own_class: bool = False, precision: str = "model") -> gt.Study:
    sizes = workload.sizes
    if workload.on_spirals:
        data = gt.data.Spirals(workload.n, workload.m)
    else:
        train, test = fashion(workload, scratch)
        data = gt.data.Arrays(*train, *test, n_train=workload.n)
    if not sizes:
        model = gt.models.factory("cnn", num_classes=10, channels=1, size=28)
    elif own_class:
        model = partial(Perceptron, sizes)
    else:
        model = gt.models.factory("mlp", inputs=sizes[0], width=sizes[1], depth=len(sizes) - 2, num_classes=sizes[-1])
    recipe = gt.Recipe(lr=LR, epochs=workload.epochs, batch_size=workload.batch, precision=precision)
    return gt.Study("benchmark", data, model, recipe, {"gem": gt.GEM(LAM, BETA)}, draws=workload.networks)
