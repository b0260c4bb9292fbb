"""When an interval supports a claim."""

import math

import gemtheory as gt


def on_gain(gain: gt.Estimate, claimed: float = 0) -> str:
    """That the truth is above zero, and as large as `claimed`."""
    if gain.low is None or gain.high is None:
        return "inconclusive"
    if gain.high < max(claimed, 0):
        if gain.low > 0:
            return "not supported: real but smaller"
        return "not supported: a loss" if gain.high < 0 else "not supported"
    return "supported" if gain.low > 0 else "inconclusive"


def on_range(estimate: gt.Estimate, low: float = -math.inf, high: float = math.inf, slack: float = 0) -> str:
    """That the truth lies between `low` and `high`. It is rejected only if the interval ends `slack` short of that."""
    if estimate.low is None or estimate.high is None:
        agrees = estimate.value is not None and low < estimate.value < high
        return "inconclusive: agrees, without an interval" if agrees else "inconclusive"
    if low < estimate.low and estimate.high < high:
        return "supported"
    return "not supported" if estimate.high < low + slack or estimate.low > high - slack else "inconclusive"


def on_fall(change: gt.Estimate) -> str:
    """That the truth is below zero."""
    if change.low is not None and change.low > 0:
        return "not supported: a rise"
    return on_range(change, high=0)


def on_control(lead: gt.Estimate) -> str:
    if lead.low is None or lead.high is None:
        return "inconclusive"
    return "GEM is better" if lead.low > 0 else "the control is better" if lead.high < 0 else "no clear difference"
