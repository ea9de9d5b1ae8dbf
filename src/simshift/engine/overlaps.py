"""Finds the shifts that write the same numbers, in time that grows with the numbers written."""

from collections.abc import Hashable, Sequence


def overlapping_groups(footprints: Sequence[set[Hashable]]) -> list[list[int]]:
    """Split the positions of `footprints` into groups that are linked by shared items."""
    first: dict[Hashable, int] = {}
    links = {(first.setdefault(cell, at), at) for at, cells in enumerate(footprints) for cell in cells}
    leaders = list(range(len(footprints)))

    def leader_of(at: int) -> int:
        while leaders[at] != at:
            leaders[at] = leaders[leaders[at]]
            at = leaders[at]
        return at

    for earlier, later in links:
        leaders[leader_of(later)] = leader_of(earlier)
    groups: dict[int, list[int]] = {}
    for at in range(len(footprints)):
        groups.setdefault(leader_of(at), []).append(at)
    return list(groups.values())


def overriders(footprints: Sequence[set[Hashable]], is_stacked: Sequence[bool]) -> list[list[int]]:
    """For each footprint that later ones cover wholly, return their positions. A stacked shift overrides nothing."""
    last: dict[Hashable, int] = {}
    found: list[list[int]] = []
    for at in reversed(range(len(footprints))):
        cells = footprints[at]
        found.append(sorted({last[cell] for cell in cells}) if all(cell in last for cell in cells) else [])
        for cell in () if is_stacked[at] else cells:
            last.setdefault(cell, at)
    return found[::-1]
