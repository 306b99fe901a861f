"""Picks the labels that mean a person's name, whatever the model's tagging scheme."""

import re

# BIO, BIOES, BILOU and BMES put the position in a name before or after its type.
_POSITION = re.compile(r"\A[BEILMSU][-_]|[-_][BEILMSU]\Z")
_PERSON = re.compile(
    r"(?:PRIVATE)?PER(?:S|SON)?|PATIENT|DOCTOR|STAFF|HCW|NAME(?:STUDENT|GIVEN|FAMILY|MIDDLE)"
    r"|(?:PERSON|FULL|FIRST|GIVEN|FORE|MIDDLE|LAST|FAMILY|SUR|PATIENT|DOCTOR)?NAME"
)
# A kind of person, as in `person-actor` or `PER.NAM`. `PER.NOM` is a noun such as "teacher".
_SUBTYPE = re.compile(r"PER(?:SON)?[-.](?!NOM\Z).+")


def is_person(label: str) -> bool:
    kind = _POSITION.sub("", label.upper())
    return bool(_PERSON.fullmatch(re.sub(r"[^A-Z]", "", kind)) or _SUBTYPE.fullmatch(kind))
