"""Tells which item of a list, as it was read, each item of an edited list is."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator
from typing import Any

from maf_pii.masks import PLACEHOLDER
from maf_pii.restore.masked_texts import scalar_text
from maf_pii.scan.embedded_json import Number

# An item is known by its id, then by the person that it is about, and then by its other fields.
# A secret counts least, or it could be moved to another item by taking that item's place.
_IS_ITS_ID, _IS_ITS_PERSON, _NAMES_THE_ITEM, _IS_IN_THE_ITEM = 1000, 10, 2, 1


def pair_items(sent: list[Any], original: list[Any], masked: list[Any]) -> dict[int, int]:
    """Return the index that was read for each index that was sent. None is given twice."""
    read: dict[Hashable, list[int]] = {}
    places: dict[Hashable, list[int]] = {}
    for index, item in enumerate(masked):
        read.setdefault(_frozen(item), []).append(index)
    for index, item in enumerate(sent):
        places.setdefault(_frozen(item), []).append(index)

    pairs: dict[int, int] = {}
    unsure: set[int] = set()
    for key in places.keys() & read.keys():
        at, sources = places[key], read[key]
        # Redactions make different items look alike, and nothing says which one was removed.
        if len(at) != len(sources) and len({_frozen(original[i]) for i in sources}) > 1:
            unsure.update(at)
        else:
            pairs.update(zip(at, sources, strict=False))

    free = set(range(len(masked))) - set(pairs.values())
    owners: dict[Hashable, int | None] = {}
    for source in free:
        for trait in dict(_traits(masked[source])):
            owners[trait] = None if trait in owners else source
    edited = [index for index in range(len(sent)) if index not in pairs]
    for index in edited:
        votes = Counter[int]()
        for trait, weight in _traits(sent[index]) if index not in unsure else ():
            if (owner := owners.get(trait)) is not None and owner in free:
                votes[owner] += weight
        for source, _ in votes.most_common(1):
            pairs[index] = source
            free.remove(source)
    # Where every other item is still in its place, so are those that have nothing to know them by.
    if len(sent) == len(masked) and all(index == source for index, source in pairs.items()):
        pairs.update((index, index) for index in free - unsure)
    return pairs


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset([(scalar_text(key), _frozen(item)) for key, item in value.items()])
    if isinstance(value, list):
        return tuple([_frozen(item) for item in value])
    return scalar_text(value)


def _traits(item: Any) -> Iterator[tuple[Hashable, int]]:
    """Yield what an edited item may still share with its source: fields, and placeholders."""
    if isinstance(item, dict) and isinstance(item.get("id"), str | int | Number):
        yield scalar_text(item["id"]), _IS_ITS_ID
    waiting = deque([("", item)])
    while waiting:
        name, value = waiting.popleft()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += ((name, member) for member in value)
        elif masks := PLACEHOLDER.findall(text := scalar_text(value)):
            yield from ((mask, _IS_IN_THE_ITEM) for mask in masks)
            if (whole := PLACEHOLDER.fullmatch(text)) and whole[1] != "SECRET":
                yield (scalar_text(name), text), _IS_ITS_PERSON
        else:
            yield (scalar_text(name), text), _NAMES_THE_ITEM
