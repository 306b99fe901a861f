"""A program that was written against a release keeps working.

Each file in surface/ is what surface.py printed for one release. Never edit one to pass this test.
"""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def parsed(listing):
    lines = (line.partition(" :: ") for line in listing.splitlines())
    return {item: set(filter(None, traits.split("; "))) for item, _, traits in lines}


def breaks(released, current):
    """Items and traits may be added, and none removed. For `required` it is the other way round."""
    released, current = parsed(released), parsed(current)
    found = [f"{item}: is gone" for item in released.keys() - current.keys()]
    for item, traits in current.items():
        before = released.get(item, set())
        found += [f"{item}: has lost '{trait}'" for trait in before - traits - {"required"}]
        if "required" in traits - before and item.rpartition(" ")[0] in released:
            found.append(f"{item}: is now required")
    return sorted(found)


@pytest.fixture(scope="module")
def current():
    command = [sys.executable, "-m", "tests.release.surface"]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("release", sorted(HERE.glob("surface/*.txt")), ids=lambda file: file.stem)
def test_all_that_was_released_is_still_there(release, current):
    found = breaks(release.read_text(), current)
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("f\nf a :: required\nf b :: default 1; position 2\nf c\ng\ng a :: required", []),
        ("f\nf a :: default 0\nf b :: default 1", []),
        ("f\nf a :: required", ["f b: is gone"]),
        ("f\nf a :: required\nf b :: default 2", ["f b: has lost 'default 1'"]),
        ("f\nf a :: required\nf b :: default 1\nf c :: required", ["f c: is now required"]),
    ],
)
def test_an_addition_passes_and_a_break_does_not(now, expected):
    assert breaks("f\nf a :: required\nf b :: default 1", now) == expected
