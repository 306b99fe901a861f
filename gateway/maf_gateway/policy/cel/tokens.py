"""Prepares source text that the library's parser cannot take as it is."""

from __future__ import annotations

import re
from itertools import accumulate, pairwise, takewhile

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR][bB]? (?P<raw>'{3}|"{3}|'|") .*? (?P=raw)
    | [bB]? (?P<quote>'{3}|"{3}|'|") (?:\\.|[^\\])*? (?P=quote)
    | `[^`]*` | \d*\.?\d+[eE][+-]?\d+ | \d*\.\d+ | \w+ | [<>=!]= | && | \|\| | \S""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_NEGATIVE_NUMBER = re.compile(r"-\.?\d.*(?<![uU])")
_BY_PRECEDENCE = (
    {"||"}, {"&&"}, {"<", "<=", ">", ">=", "==", "!=", "in"}, {"+", "-"}, {"*", "/", "%"},
)  # fmt: skip
_OPERATORS = {"!"}.union(*_BY_PRECEDENCE)
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def escape_raw_strings(source: str) -> str:
    """Rewrites each raw string that ends in a backslash, which the parser wrongly refuses."""

    def escape(token: re.Match[str]) -> str:
        if not token["raw"] or not token[0].endswith("\\" + token["raw"]):
            return token[0]
        return re.sub("[rR]", "", token[0], count=1).replace("\\", "\\\\")

    return _TOKEN.sub(escape, source)


def tokenize(source: str) -> list[str]:
    return [match[0] for match in _TOKEN.finditer(source) if not match[0].startswith("//")]


def operands(tokens: list[str]) -> list[slice]:
    """Returns the position of each operand of the operation that is applied last."""
    end = len(tokens)
    top = _outside_brackets(tokens, 0, end)
    if branches := [at for at in top if tokens[at] in ("?", ":")]:
        return _between(-1, *branches[:2], end)
    for operators in _BY_PRECEDENCE:
        # A minus sign that follows another operator is not a subtraction.
        found = [i for i in top[1:] if tokens[i] in operators and tokens[i - 1] not in _OPERATORS]
        if found:
            return _between(-1, found[-1], end)
    signs = len(list(takewhile(_OPERATORS.__contains__, tokens)))
    if signs and not _NEGATIVE_NUMBER.fullmatch("".join(tokens[:2])):
        return [slice(signs, end)]
    # What remains is a selection, an index, a call or a pair of brackets.
    found_operands = [slice(0, at) for at in top[1:] if tokens[at] in (".", "[")][-1:]
    if tokens[:2] == ["has", "("] and not found_operands:
        # The parser must see the field that `has` tests, so only the object is an operand.
        brackets = len(list(takewhile(")".__eq__, reversed(tokens))))
        return [slice(1 + brackets, end - brackets - 2)]
    if tokens[top[-1]] in _NESTING:
        separators, open_conditionals = [], 0
        for at in _outside_brackets(tokens, top[-1] + 1, end - 1):
            if tokens[at] == "," or (tokens[at] == ":" and not open_conditionals):
                separators.append(at)
            else:
                open_conditionals += (tokens[at] == "?") - (tokens[at] == ":")
        found_operands += _between(top[-1], *separators, end - 1)
    return found_operands


def _outside_brackets(tokens: list[str], start: int, end: int) -> list[int]:
    depths = accumulate((_NESTING.get(token, 0) for token in tokens[start:end]), initial=0)
    return [at for at, depth in zip(range(start, end), depths, strict=False) if depth == 0]


def _between(*positions: int) -> list[slice]:
    return [slice(before + 1, after) for before, after in pairwise(positions)]
