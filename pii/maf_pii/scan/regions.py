"""The edits to a text that was scanned in parts, such as a table or a URL."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter, itemgetter

import msgspec

from maf_pii.encodings.escaping import Encode
from maf_pii.findings import Hit
from maf_pii.normalization import View
from maf_pii.scan.edits import Leaf, Replace, Splice, SplicedText


class Region(msgspec.Struct, gc=False):
    """A range of a text. `inner` is the edit to that range, or to its decoded `view`."""

    start: int
    end: int
    inner: Leaf
    view: View | None = None
    encode: Encode | None = None
    tags: Sequence[tuple[int, int]] = ()
    """Ranges that the view leaves out and masking must keep. A value is replaced on each side."""

    def ranges(self, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield where a range of the inner text lies in the outer one."""
        if self.view:
            start, end = self.view.original(start, end)
        start, end = self.start + start, self.start + end
        at = bisect_right(self.tags, start, key=itemgetter(1))
        while at < len(self.tags) and self.tags[at][0] < end:
            if text[start : self.tags[at][0]].strip():
                yield start, self.tags[at][0]
            start = self.tags[at][1]
            at += 1
        if start < end:
            yield start, end


class Regions(SplicedText, gc=False):
    """A text with regions that hold findings. One may span another, but their findings do not."""

    regions: list[Region]

    def splices(self, replace: Replace) -> list[Splice]:
        splices = []
        for region in self.regions:
            for inner in region.inner.splices(replace):
                for start, end in region.ranges(self.text, inner.start, inner.end):
                    written = self.text[start:end]
                    new = region.encode(inner.text, written) if region.encode else inner.text
                    splices.append(Splice(start, end, new, inner.findings))
        return sorted(splices, key=attrgetter("start"))

    def hits(self) -> Iterator[Hit]:
        yield from sorted(
            (*outer, kind)
            for region in self.regions
            for start, end, kind in region.inner.hits()
            for outer in region.ranges(self.text, start, end)
        )


def joined(text: str, regions: Sequence[Region | None]) -> Leaf | None:
    """Return the edit that these regions make up. A text that is one plain region is that edit."""
    found = [region for region in regions if region]
    if len(found) == 1 and not found[0].encode and found[0].end - found[0].start == len(text):
        return found[0].inner
    return Regions(text, found) if found else None
