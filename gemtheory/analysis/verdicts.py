"""From one difference, and from how often each arm diverged, to a verdict."""

import math
from dataclasses import dataclass
from typing import Literal

from gemtheory.analysis.pairing import Pairing
from gemtheory.analysis.uncertainty import DRAWS, Uncertain
from gemtheory.intervals import normal_quantile, student_quantile

POWER = 0.8
MOST_DRAWS = 1_000_000
TOLERATED_DIVERGENCE = 0.05  # how far the arms' shares of diverged runs may differ before that bars a verdict

Verdict = Literal["better", "worse", "equivalent", "undecided"]


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str | None = None
    draws_needed: int | None = None


def undecided(difference: Uncertain, alpha: float, margin: float | None) -> Judgement:
    """With the draws that would give a verdict with 80% power, if the true difference is the one that was seen."""
    distance = abs(difference.value)
    if margin is not None:
        distance = max(distance, margin - distance)
    if distance == 0:
        return Judgement("undecided", "the means are equal; a margin could show equivalence")
    z_power, count = normal_quantile(2 * (1 - POWER)), len(difference.sources[DRAWS])
    needed, quantile = math.inf, normal_quantile(alpha)
    for _ in range(2):  # first with the normal quantile, then with Student's for that many draws
        allowed = (distance / (quantile + z_power)) ** 2 - difference.variance_of_data
        if allowed <= 0:
            break
        needed = max(count * difference.variance_of_draws / allowed, count + 1)
        quantile = student_quantile(alpha, needed - 1)
    if math.isinf(needed):
        return Judgement("undecided", "a difference this small takes more data, not more runs")
    if needed > MOST_DRAWS:
        return Judgement("undecided", f"a difference this small takes over {MOST_DRAWS:,} draws")
    draws = math.ceil(needed)
    return Judgement("undecided", f"about {draws:,} draws would decide", draws)


def equivalent(margin: str, differs: bool) -> Judgement:
    within = f"within ±{margin}"
    return Judgement("equivalent", f"not zero, but {within}" if differs else within)


def counting_divergence(finished: Judgement, pairing: Pairing, significant: bool) -> Judgement:
    """`finished` is the verdict on the runs that finished, and `significant` whether one arm diverges more often."""
    if not pairing.diverged:
        return finished
    excess = pairing.excess_divergence
    ours, theirs = (f"{runs.diverged.sum()} of {len(runs)}" for runs in pairing.compared)
    counts = f"diverged in {ours} runs, and the baseline in {theirs}"
    by_divergence: Verdict = "worse" if excess > 0 else "better"
    is_large = round(abs(excess), 12) > TOLERATED_DIVERGENCE
    if significant and is_large:
        return Judgement(by_divergence, counts)
    if (significant or is_large) and finished.verdict not in (by_divergence, "undecided"):
        return Judgement("undecided", f"{finished.verdict} where both finished, but {counts}")
    reason = f"{finished.reason}; {counts}" if finished.reason else counts
    return Judgement(finished.verdict, reason, finished.draws_needed)
