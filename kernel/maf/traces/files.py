"""Reads and writes a trace as JSON Lines, for use as a test fixture."""

from __future__ import annotations

from pathlib import Path

from maf import jsontext
from maf.errors import ConfigError
from maf.traces.store import Row

FORMAT_VERSION = 1


def as_line(row: Row) -> str:
    return jsontext.dumps(
        {"version": FORMAT_VERSION, **row._asdict(), "payload": row.event().payload}
    )


def read_trace(path: str | Path) -> list[Row]:
    rows, number = [], 0
    try:
        for number, line in enumerate(Path(path).read_text(encoding="utf-8-sig").split("\n"), 1):  # noqa: B007
            if line.strip():
                fields = jsontext.loads(line)
                if fields.pop("version") > FORMAT_VERSION:
                    raise ConfigError(
                        f"{path}: a newer version of MAF wrote it. Upgrade to read it."
                    )
                rows.append(Row(**fields | {"payload": jsontext.dumps(fields["payload"])}))
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"{path}: cannot read it: {error.strerror}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ConfigError(
            f"{path}:{number or 1}: not UTF-8 as `maf trace ID --json` writes it"
        ) from None
    return rows
