"""Gives each instant of a request to exactly one of its spans, so the parts add up to the whole.

A child takes the time from its parent. Where children overlap, the one that ends later takes the
overlap: the parent was waiting for that one. What lies outside the request, such as a background
task, counts for nothing.
"""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

NONE = -1
MAX_DEPTH = 128  # Deeper spans leave their time with their ancestor.


class Tree:
    """The spans under each entry span. `parent` holds indexes into the same arrays."""

    def __init__(self, parent: Ints, entry: Mask) -> None:
        self.parent, self.entry = parent, entry
        self.top: Ints = np.where(entry, np.arange(len(parent)), NONE)  # Each span's entry.
        self.levels: list[Ints] = []  # The spans below the entries, by depth.
        waiting = np.flatnonzero(~entry & (parent != NONE))
        while len(self.levels) < MAX_DEPTH and (near := self.top[parent[waiting]] != NONE).any():
            level, waiting = waiting[near], waiting[~near]
            self.top[level] = self.top[parent[level]]
            self.levels.append(level)

    def inherit(self, labels: Ints) -> Ints:
        """Give each span whose label is NONE the label of its nearest ancestor that has one."""
        labels = labels.copy()
        for level in self.levels:
            bare = level[labels[level] == NONE]
            labels[bare] = labels[self.parent[bare]]
        return labels


def self_times_ns(tree: Tree, start_ns: Ints, end_ns: Ints) -> Ints:
    tree = Tree(_waiting_ancestors(tree, start_ns, end_ns), tree.entry)
    start, end = start_ns.copy(), end_ns.copy()
    self_ns = np.where(tree.entry, end - start, 0)
    for level in tree.levels:
        _yield_to_later_siblings(level, tree.parent, start, end)
        above = tree.parent[level]
        start[level] = np.clip(start[level], start[above], end[above])
        end[level] = np.clip(end[level], start[level], end[above])
        self_ns[level] = end[level] - start[level]
        np.subtract.at(self_ns, above, self_ns[level])
    return self_ns


def _waiting_ancestors(tree: Tree, start_ns: Ints, end_ns: Ints) -> Ints:
    """A span that mostly outlives its parent was handed off: an ancestor waits for it, or none."""
    parent = tree.parent.copy()
    for rows in tree.levels:
        while len(rows):
            limit = end_ns[parent[rows]]
            rows = rows[end_ns[rows] - limit > limit - start_ns[rows]]
            parent[rows] = np.where(tree.entry[parent[rows]], NONE, parent[parent[rows]])
            rows = rows[parent[rows] != NONE]
    return parent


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
