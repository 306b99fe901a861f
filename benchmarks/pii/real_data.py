"""How much real source code and how many real API replies masking changes.

The files are read from the folders given. Each is in the tuning half or the held-out half, by a
hash of its content.
"""

import argparse
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from maf_pii import Ner, Scanner

_ENDINGS = {
    "C and C++": ".c .h .cc .cpp .hpp",
    "C#": ".cs",
    "Go": ".go",
    "Java": ".java",
    "JavaScript": ".js .mjs .cjs .jsx",
    "PHP": ".php",
    "Python": ".py",
    "Ruby": ".rb",
    "Rust": ".rs",
    "Shell": ".sh .bash",
    "TypeScript": ".ts .tsx",
}
_LANGUAGES = {ending: name for name, endings in _ENDINGS.items() for ending in endings.split()}
_SIZES = range(500, 100_000)
# A longer line marks a file that was minified or generated.
_MAX_LINE = 1000
_TEST_FOLDERS = frozenset({"test", "tests", "testdata", "spec", "__tests__", "fixtures"})
# OpenAPI keeps a reply under `example` or `value`, botocore under `output`, and a recording under
# `response`.
_REPLY_KEYS = ("example", "examples", "output", "response")


class Sample(NamedTuple):
    group: str
    origin: str
    value: Any


def _is_test(path: Path) -> bool:
    words = path.stem.lower().replace(".", "_").split("_")
    return not _TEST_FOLDERS.isdisjoint([*path.parts, *words]) or path.stem.endswith("Test")


def source_files(folder: Path, *, tests: bool) -> Iterator[Sample]:
    for path in sorted(folder.rglob("*")):
        if path.suffix not in _LANGUAGES or _is_test(path.relative_to(folder)) != tests:
            continue
        if path.is_file() and path.stat().st_size in _SIZES:
            text = path.read_text(encoding="utf-8", errors="replace")
            if max(map(len, text.splitlines())) <= _MAX_LINE:
                yield Sample(_LANGUAGES[path.suffix], str(path), text)


def _examples(value: Any, *, inside: bool = False) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from [item] if inside and isinstance(item, dict) else _examples(item)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key == "examples":
                yield from _examples(member, inside=True)
            elif key in _REPLY_KEYS or (key == "value" and inside):
                if member and isinstance(member, dict | list):
                    yield member
            else:
                yield from _examples(member, inside=inside and not isinstance(member, list))


def api_replies(folder: Path) -> Iterator[Sample]:
    """Yield the example replies in a folder's JSON files. A file with none is itself a reply."""
    for path in sorted(folder.rglob("*.json")):
        document = json.loads(path.read_bytes())
        for reply in list(_examples(document)) or [document]:
            if len(json.dumps(reply)) < _SIZES.stop:
                yield Sample(folder.name, str(path), reply)


def chosen(samples: Iterable[Sample], *, held_out: bool, limit: int) -> dict[str, list[Sample]]:
    """Return up to `limit` distinct samples of each group, from one half."""
    groups: dict[str, dict[bytes, Sample]] = {}
    for sample in samples:
        digest = hashlib.sha256(json.dumps(sample.value).encode()).digest()
        if digest[-1] % 2 == held_out:
            groups.setdefault(sample.group, {})[digest] = sample
    return {
        name: [group[digest] for digest in sorted(group)[:limit]]
        for name, group in sorted(groups.items())
    }


def _row(name: str, found: list[set[str]]) -> str:
    types = Counter(kind for kinds in found for kind in kinds)
    changed = sum(map(bool, found))
    commonest = ", ".join(f"{kind} {count}" for kind, count in types.most_common(4))
    shares = f"{types['secret'] / len(found):.1%} | {changed / len(found):.1%}"
    return f"| {name} | {len(found)} | {shares} | {commonest} |"


def report(heading: str, groups: dict[str, list[Sample]], ner: Ner | None = None) -> None:
    if not groups:
        return
    scanner = Scanner()
    print(f"\n| {heading} | Count | Changed at L5 | Changed at L2 | Commonest types |")
    print("|---|---|---|---|---|")
    everything = []
    for name, samples in groups.items():
        scans = (scanner.scan(each.value, ner=ner) for each in samples)
        found = [{found.type for found in scan.findings} for scan in scans]
        print(_row(name, found), flush=True)
        everything += found
    print(_row("All", everything))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pii.real_data", description=__doc__)
    parser.add_argument("--source", type=Path, nargs="+", default=[], help="folders of code")
    parser.add_argument("--replies", type=Path, nargs="+", default=[], help="a folder for each API")
    parser.add_argument("--held-out", action="store_true", help="use the held-out half")
    parser.add_argument("--tests", action="store_true", help="use test files, not the other code")
    parser.add_argument("--limit", type=int, default=300, help="samples for each language or API")
    parser.add_argument("--english", help="an English name model; default: the rules alone")
    options = parser.parse_args()
    if not (folders := [*options.source, *options.replies]):
        parser.error("give --source or --replies")
    for folder in folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    files = (file for at in options.source for file in source_files(at, tests=options.tests))
    replies = (reply for at in options.replies for reply in api_replies(at))
    ner = Ner({"en": options.english}) if options.english else None
    for heading, samples in (("Source files", files), ("API replies", replies)):
        report(heading, chosen(samples, held_out=options.held_out, limit=options.limit), ner)


if __name__ == "__main__":
    main()
