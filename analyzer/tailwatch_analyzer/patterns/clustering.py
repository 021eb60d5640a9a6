"""DBSCAN over the fingerprints of one kind of cause in one service.

DBSCAN's memory grows with the square of the points that lie close together, and recurring spikes
all do. So fingerprints are snapped to a grid, and each cell is one point that weighs as much as it
has spikes. The work then depends on how varied the spikes are, and not on how many.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

from tailwatch_analyzer.diagnosis.kinds import Kind
from tailwatch_analyzer.diagnosis.patterns import AXES

Ints = NDArray[np.int64]

STEPS = 4  # Of the grid, along an axis.
PLACES = (STEPS + 1) ** np.arange(len(AXES))

# The distance is 1 when a quarter of the excess time has moved to another stage.
RADIUS = 1.3
# How far apart spikes are that differ wholly in stage, in what the host did, or in whether they
# were on one replica. A named cause is one trouble in whichever stage it shows, unless it lies in
# the code. An unknown one has only these to go by. On a shared host some gauge often moves by
# chance, so that alone parts no spikes.
NAMED, IN_THE_CODE, UNKNOWN = (0.75, 0.25, 0.25), (4, 0.25, 0), (4, 1, 2)
APART = {
    str(Kind.UNKNOWN): UNKNOWN,
    str(Kind.LOCK_CONTENTION): IN_THE_CODE,
    str(Kind.DEPLOY_VERSION): IN_THE_CODE,
}

# Both are shares of the heaviest cell, so they mean the same for ten spikes as for a million.
DENSE = 0.2
STRAY = 0.05  # Among many spikes, some lie between any two patterns. They must not join them.
MOST_CELLS = 500  # In one run of DBSCAN.


def cells_of(points: NDArray[np.floating]) -> Ints:
    """Each row, with a column for each of `AXES`, as the number of its cell."""
    cells = np.zeros(len(points), np.int64)
    for axis, place in enumerate(PLACES):
        cells += np.rint(points[:, axis] * STEPS).astype(np.int64) * place
    return cells


def cluster(kind: str, cells: Ints, weights: Ints) -> Ints:
    """A label for each of these distinct cells.

    What DBSCAN leaves as noise is clustered again by itself, down to lone spikes: a rare pattern
    beside a common one is still a pattern, and its fix is wanted when it comes a second time.
    """
    stage, host, replica = APART.get(kind, NAMED)
    scales = {"stage": stage / 2, "host": host / 2, "one_replica": replica}
    scale = np.array([scales[axis.partition(".")[0]] for axis in AXES])
    points = cells[:, None] // PLACES % (STEPS + 1) / STEPS * scale

    labels = np.full(len(cells), -1)
    left = np.argsort(-weights, kind="stable")
    while len(left):
        heaviest = weights[left[0]]
        trodden = left[weights[left] >= STRAY * heaviest][:MOST_CELLS]
        distances = cdist(points[left], points[trodden], "cityblock")
        dbscan = DBSCAN(RADIUS, min_samples=max(int(DENSE * heaviest), 1), metric="precomputed")
        found = dbscan.fit_predict(distances[: len(trodden)], sample_weight=weights[trodden])
        distances = distances[:, found >= 0]
        near = distances.min(axis=1) <= RADIUS
        labels[left[near]] = labels.max() + 1 + found[found >= 0][distances[near].argmin(axis=1)]
        left = left[~near]
    return labels
