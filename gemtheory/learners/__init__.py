"""What fits a draw: our loop, a user's own loop, or a scikit-learn estimator. Here is all that a new kind needs."""

from gemtheory.data.loading import InputFormat
from gemtheory.data.run_group import RunGroup
from gemtheory.learners.kinds import KINDS
from gemtheory.learners.problem import Problem
from gemtheory.learners.protocol import Fit, Learner, Needs, Watcher
from gemtheory.measuring.tasks import Task
from gemtheory.study.method import Arm

__all__ = ["KINDS", "Arm", "Fit", "InputFormat", "Learner", "Needs", "Problem", "RunGroup", "Task", "Watcher"]
