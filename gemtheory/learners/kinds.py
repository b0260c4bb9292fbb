"""Which kind of learner an arm is."""

from collections.abc import Callable

from gemtheory.learners.estimator import estimator_learner
from gemtheory.learners.network.learner import network_learner
from gemtheory.learners.own_loop import own_loop_learner
from gemtheory.learners.problem import Problem
from gemtheory.learners.protocol import Learner
from gemtheory.study.method import Arm

# Each gives None for an arm that is not of its kind. What none of them takes is trained by our loop.
KINDS: list[Callable[[Arm, Problem], Learner | None]] = [estimator_learner, own_loop_learner]


def learner_for(arm: Arm, problem: Problem) -> Learner:
    for kind in KINDS:
        if learner := kind(arm, problem):
            return learner
    return network_learner(arm, problem)
