"""Finds the shifts that write the same numbers. The time grows linearly with the count of numbers written.

A footprint is the set of numbers that one shift writes.
"""

from collections.abc import Hashable, Sequence


def overlapping_groups(footprints: Sequence[set[Hashable]]) -> list[list[int]]:
    """Split the positions of `footprints` into groups that are linked by shared items."""
    first: dict[Hashable, int] = {}
    links = {
        (first.setdefault(cell, position), position) for position, cells in enumerate(footprints) for cell in cells
    }
    parents = list(range(len(footprints)))

    def root_of(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for earlier, later in links:
        parents[root_of(later)] = root_of(earlier)
    groups: dict[int, list[int]] = {}
    for position in range(len(footprints)):
        groups.setdefault(root_of(position), []).append(position)
    return list(groups.values())


def overriders(footprints: Sequence[set[Hashable]], is_stacked: Sequence[bool]) -> list[list[int]]:
    """For each footprint, return the positions of the later ones that together cover all of it.

    The list is empty if a part of the footprint is not covered. A stacked shift overrides nothing.
    """
    last: dict[Hashable, int] = {}
    found: list[list[int]] = []
    for position in reversed(range(len(footprints))):
        cells = footprints[position]
        found.append(sorted({last[cell] for cell in cells}) if all(cell in last for cell in cells) else [])
        for cell in () if is_stacked[position] else cells:
            last.setdefault(cell, position)
    return found[::-1]
