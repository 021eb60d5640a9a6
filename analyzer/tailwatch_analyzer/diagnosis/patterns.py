"""Groups one service's spikes into patterns with DBSCAN.

A fingerprint says where a spike's excess time went and what the hardware did, never how large the
spike was: a mild and a severe case of one fault belong together. Its coordinates are shares, so
one radius serves all data.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sklearn.cluster import DBSCAN
from sklearn.feature_extraction import DictVectorizer

from tailwatch.api import Explanation
from tailwatch.conventions import Stage

Fingerprint = Mapping[str, float]

# Spikes are neighbours when they are of one family, are both on one replica or both not, and at
# most about half of their excess time has moved from one stage to another.
RADIUS = 0.7


def fingerprint(explanation: Explanation) -> dict[str, float]:
    """Empty when the cause cannot be told."""
    if not explanation.causes:
        return {}
    cause = explanation.causes[0]
    excess = {each.stage: max(each.slow_ms - each.normal_ms, 0) for each in explanation.stages}
    if cause.stage in (Stage.NETWORK, Stage.OTHER) or not any(excess.values()):
        excess = {cause.stage: 1}  # Time on a link is in none of the service's stages.
    total = sum(excess.values())
    family = cause.kind.partition(".")[0]
    # Starved hardware slows whichever stage meets it, so there the stages tell less.
    scale = 0.4 if family in ("cpu", "gpu") else 1
    return {
        **{f"stage.{stage}": round(scale * ms / total, 2) for stage, ms in excess.items()},
        f"family.{family}": 1,
        "one_replica": float(cause.instance is not None),
    }


def regroup(
    fingerprints: Sequence[Fingerprint], pattern_ids: Sequence[int | None]
) -> list[tuple[int | None, list[int]]]:
    """Each cluster's pattern id (None: it needs a new one) and the positions of its members.

    Spikes come oldest first. A cluster keeps the id of its oldest member that has a free one, so
    ids last as spikes are added.
    """
    if not fingerprints:
        return []
    points = DictVectorizer(sparse=False).fit_transform(fingerprints)
    # A lone spike is a pattern too: the fix that worked is wanted when it comes a second time.
    labels = DBSCAN(eps=RADIUS, min_samples=1, algorithm="ball_tree").fit_predict(points)
    clusters: dict[int, list[int]] = defaultdict(list)
    for position, label in enumerate(labels):
        clusters[label].append(position)

    free = set(pattern_ids) - {None}
    groups = []
    for members in clusters.values():
        kept = next((pattern_ids[each] for each in members if pattern_ids[each] in free), None)
        free.discard(kept)
        groups.append((kept, members))
    return groups
