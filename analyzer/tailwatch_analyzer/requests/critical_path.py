"""Gives each instant of a request to exactly one of its spans, so the parts add up to the whole.

A child takes the time from its parent. Where children overlap, the one that ends later takes the
overlap: the parent was waiting for that one. What lies outside the parent, such as a background
task, counts for nothing.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

NONE = -1
MAX_DEPTH = 128  # Deeper spans leave their time with their ancestor.


@dataclass(frozen=True)
class CriticalPath:
    top: Ints  # The entry span that each span lies under, or NONE.
    self_ns: Ints
    levels: list[Ints]  # The spans below the entries, by depth.
    parent: Ints

    def inherit(self, labels: Ints) -> Ints:
        """Give each span whose label is NONE the label of its nearest ancestor that has one."""
        labels = labels.copy()
        for level in self.levels:
            bare = level[labels[level] == NONE]
            labels[bare] = labels[self.parent[bare]]
        return labels


def critical_path(parent: Ints, entry: Mask, start_ns: Ints, end_ns: Ints) -> CriticalPath:
    """`parent` holds indexes into the same arrays. A walk stops at the next entry span."""
    waiting = np.flatnonzero(~entry & (parent != NONE))
    start, end = start_ns.copy(), end_ns.copy()
    # A background task that outlives its parent was not waited for, so it yields to its siblings.
    limit = end_ns[parent[waiting]]
    outlives = end_ns[waiting] - limit > limit - start_ns[waiting]
    end[waiting[outlives]] = start[waiting[outlives]]
    _yield_to_later_siblings(waiting[~outlives], parent, start, end)

    top = np.where(entry, np.arange(len(parent)), NONE)
    self_ns = np.where(entry, end - start, 0)
    levels: list[Ints] = []
    while len(levels) < MAX_DEPTH and (reached := top[parent[waiting]] != NONE).any():
        level, waiting = waiting[reached], waiting[~reached]
        above = parent[level]
        top[level] = top[above]
        start[level] = np.clip(start[level], start[above], end[above])
        end[level] = np.clip(end[level], start[level], end[above])
        self_ns[level] = end[level] - start[level]
        np.subtract.at(self_ns, above, self_ns[level])
        levels.append(level)
    return CriticalPath(top, self_ns, levels, parent)


def _yield_to_later_siblings(children: Ints, parent: Ints, start: Ints, end: Ints) -> None:
    """Cut each child's end back to the earliest start among the siblings that end later."""
    order = children[np.lexsort((start[children], -end[children], parent[children]))]
    family, earliest = parent[order], start[order]
    step = 1  # A running minimum within each family, by doubling.
    while step < len(order) and (same := family[step:] == family[:-step]).any():
        lower = np.minimum(earliest[step:], earliest[:-step])
        earliest[step:] = np.where(same, lower, earliest[step:])
        step *= 2
    later = np.flatnonzero(family[1:] == family[:-1])
    end[order[later + 1]] = np.minimum(end[order[later + 1]], earliest[later])
