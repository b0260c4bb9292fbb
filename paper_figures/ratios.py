"""One estimate relative to another."""

import math

import gemtheory as gt


def ratio(top: gt.Estimate, bottom: gt.Estimate) -> gt.Estimate:
    """For a `bottom` that cannot be negative. The limits are the extremes that the two intervals allow, so are wide."""
    if top.value is None or not bottom.value:
        return gt.Estimate(None)
    if top.low is None or top.high is None or bottom.low is None or bottom.high is None:
        return gt.Estimate(top.value / bottom.value)
    corners = [
        above / below if below > 0 else math.copysign(math.inf, above)
        for above in (top.low, top.high)
        for below in (bottom.low, bottom.high)
    ]
    return gt.Estimate(top.value / bottom.value, min(corners), max(corners))


def orders_of_magnitude(top: gt.Estimate, bottom: gt.Estimate) -> gt.Estimate:
    times = ratio(top, bottom)
    limits = (times.value, times.low, times.high)
    value, low, high = (None if x is None else math.log10(x) if x > 0 else -math.inf for x in limits)
    return gt.Estimate(value, low, high)


def proxy_error(audit: gt.ProxyAudit) -> gt.Estimate:
    """(proxy − Γ) / Γ. Where the runs are too few for the audit's own interval, it gets the wider one of `ratio`."""
    if audit.relative_error.low is None:
        return ratio(audit.proxy_error, audit.gamma)
    return audit.relative_error


def in_units_of(change: gt.Estimate, baseline: gt.Estimate) -> gt.Estimate:
    """A paired change as a share of the baseline's estimate, which serves as a unit and adds no error."""
    return ratio(change, gt.Estimate(baseline.value, baseline.value, baseline.value))
