"""What a worker is told about one arm."""

from dataclasses import dataclass

import numpy as np
import torch

from gemtheory.data.run_group import RunGroup
from gemtheory.data.sampling import Sampler
from gemtheory.learners.protocol import Learner
from gemtheory.measuring.measures import Measures
from gemtheory.ranks import ALONE, Ranks


@dataclass(frozen=True, eq=False)
class Job:
    sampler: Sampler
    root_seed: int
    learner: Learner
    measures: Measures
    training_key: str  # equal for runs that train alike, whatever is measured
    key: str  # of the folder in which its runs are stored

    def group(self, members: np.ndarray, device: torch.device, ranks: Ranks = ALONE) -> RunGroup:
        """The runs whose rows (draw, seed, order) are `members`."""
        learner = self.learner
        device = torch.device("cpu") if learner.needs.cpu_only else device
        return RunGroup(self.sampler, self.root_seed, members, learner.input_format, learner.task.encode, device, ranks)
