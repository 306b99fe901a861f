"""`maf policy`: the gateway's entries for a program's function tools."""

from __future__ import annotations

import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from ruamel.yaml import YAML
from typer import Argument

from maf.errors import ConfigError
from maf.functions import POLICY_ENTRIES


def policy(
    program: Annotated[str, Argument(help="A Python file or module. It is run, as by an import.")],
) -> None:
    """Print a policy entry for each function that a program makes a tool of."""
    file = Path(program)
    sys.path[:0] = [str(file.resolve().parent)] if file.is_file() else [str(Path.cwd())]
    try:
        with redirect_stdout(sys.stderr):
            (runpy.run_path if file.is_file() else runpy.run_module)(program, run_name=file.stem)
    except ImportError as error:
        raise ConfigError(f"Cannot load {program}: {error}.") from None
    if not POLICY_ENTRIES:
        raise ConfigError(
            f"Importing {program} makes no function tool. Decorate one with @maf.tool, or give it "
            "to an Agent outside any function."
        )
    yaml = YAML(pure=True)
    yaml.width = 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    sys.stdout.buffer.write(b"# L4 is a write. Lower the level of each tool that only reads.\n")
    yaml.dump({"tools": list(POLICY_ENTRIES.values())}, sys.stdout.buffer)
