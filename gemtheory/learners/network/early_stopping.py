"""Early stopping on the validation loss, for each network of a population by itself."""

import numpy as np
import torch
from torch import Tensor

from gemtheory.learners.network.population import Population
from gemtheory.learners.protocol import Arrays, Watcher


class EarlyStopping:
    """A network stops after `patience` epochs without a lower loss, and ends with the weights of its best epoch.

    In a stack, one that has stopped is carried along until all have, and is set back to its best after each epoch.
    With a `patience` of None nothing happens.
    """

    def __init__(self, patience: int | None, population: Population) -> None:
        self.patience, self.population = patience, population
        self.best_loss = np.full(population.size, np.inf)
        self.best_epoch, self.last_epoch = np.zeros(population.size, int), np.zeros(population.size, int)
        self.stopped = np.zeros(population.size, bool)
        self.best: dict[str, Tensor] = {}

    def ends_after(self, epochs: int, watcher: Watcher | None) -> bool:
        """Take note of the networks after `epochs` epochs. True once all have stopped."""
        if self.patience is None or epochs == 0:
            return False
        assert watcher is not None
        losses, state = watcher.validation_losses(), self.population.state
        self.best = self.best or {name: value.detach().clone() for name, value in state.items()}
        improved = (losses < self.best_loss) & ~self.stopped
        self.best_loss[improved], self.best_epoch[improved] = losses[improved], epochs
        self.last_epoch[~self.stopped] = epochs
        _copy(state, self.best, improved)
        self.stopped |= epochs - self.best_epoch >= self.patience
        _copy(self.best, state, self.stopped)
        return bool(self.stopped.all())

    def finish(self, epochs: int, watcher: Watcher | None) -> None:
        """After the recipe's last epoch."""
        self.ends_after(epochs, watcher)
        _copy(self.best, self.population.state, ~self.stopped)

    def details(self) -> Arrays:
        return {} if self.patience is None else {"best_epoch": self.best_epoch, "epochs": self.last_epoch}

    def snapshot(self) -> Arrays:
        counts = {name: getattr(self, name) for name in ("best_loss", "best_epoch", "last_epoch", "stopped")}
        return counts | {f"best.{name}": value.cpu().numpy() for name, value in self.best.items()}

    def restore(self, saved: Arrays) -> None:
        for name, value in saved.items():
            if name.startswith("best."):
                self.best[name.removeprefix("best.")] = torch.from_numpy(value).to(self.population.device)
            else:
                setattr(self, name, value)


def _copy(source: dict[str, Tensor], target: dict[str, Tensor], members: np.ndarray) -> None:
    if members.any():
        for name, value in source.items():
            chosen = torch.from_numpy(np.flatnonzero(members)).to(value.device)
            target[name].detach()[chosen] = value.detach()[chosen]
