"""Decides between hits that overlap."""

import re
from collections.abc import Iterable

from maf_pii.findings import Hit

# The lowest rank wins an overlap. Secrets come first, because they are masked even for readers who
# may see everything else.
RANKS = {"secret": 0, "address": 3, "person": 4}
PATTERN_RANK, RULE_RANK, KNOWN_RANK = 1, 2, 5

CONTENT = re.compile(r"[^\W_](?:.*[^\W_])?[\u0300-\u036f]*", re.DOTALL)
_UNCLAIMED = re.compile(rb"\x00+")

Candidate = tuple[int, Hit]


def resolve(text: str, candidates: list[Candidate]) -> list[Hit]:
    """Give each character to the best candidate that covers it."""
    if len(candidates) == 1:
        return [candidates[0][1]]
    ranked: dict[int, list[Hit]] = {}
    for rank, hit in candidates:
        ranked.setdefault(rank, []).append(hit)
    claimed = bytearray(len(text))
    hits = []
    for rank in sorted(ranked):
        for start, end, kind in ranked[rank] if rank == RULE_RANK else merged(ranked[rank]):
            if claimed.find(1, start, end) < 0:
                hits.append((start, end, kind))
            elif rank == RULE_RANK:
                continue  # Part of a match is not valid. The next round scans the rest.
            else:
                for free in _UNCLAIMED.finditer(claimed, start, end):
                    if rest := CONTENT.search(text, free.start(), free.end()):
                        hits.append((rest.start(), rest.end(), kind))
            claimed[start:end] = b"\x01" * (end - start)
    return sorted(hits)


def merged(hits: list[Hit]) -> list[Hit]:
    merged: list[Hit] = []
    for start, end, kind in sorted(hits, key=lambda hit: (hit[0], -hit[1])):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
        else:
            merged.append((start, end, kind))
    return merged


def outside(text: str, hits: list[Hit], ranges: Iterable[tuple[int, int]]) -> list[Hit]:
    """Return what is left of the hits once the ranges are taken out of them."""
    taken: list[Candidate] = [(-1, (start, end, "")) for start, end in ranges] if hits else []
    if not taken:
        return hits
    return [hit for hit in resolve(text, taken + [(0, hit) for hit in hits]) if hit[2]]
