"""Probes that form a grid in the plane, over which decision boundaries are drawn."""

from typing import Any

import numpy as np

POINTS_DRAWN = 2000  # of a run's training points


def grid_of(probes: Any) -> tuple[float, ...]:
    """(left, right, columns, bottom, top, rows) if `probes` are an even grid in the plane, row by row; otherwise ()."""
    if not isinstance(probes, np.ndarray) or probes.shape[1:] != (2,):
        return ()
    points = np.asarray(probes, float)
    columns, rows = (len(np.unique(coordinates)) for coordinates in points.T)
    if min(columns, rows) < 2 or columns * rows != len(points):
        return ()
    (left, bottom), (right, top) = points[0].tolist(), points[-1].tolist()
    even = np.stack(np.meshgrid(np.linspace(left, right, columns), np.linspace(bottom, top, rows)), axis=-1)
    if (np.abs(even.reshape(-1, 2) - points) > 1e-4 * np.ptp(points, axis=0)).any():
        return ()
    return left, right, columns, bottom, top, rows
