"""The built-in rules. Where two overlap, the earlier one names the type."""

from maf_pii.rules import (
    addresses_en,
    addresses_zh,
    banking,
    identity,
    names_en,
    names_zh,
    network,
    pairs,
    phones,
    secrets,
)
from maf_pii.rules.rule import Rule

RULES: tuple[Rule, ...] = (
    *secrets.RULES,
    network.EMAIL,
    banking.IBAN,
    *phones.INTERNATIONAL,
    *identity.BY_FORM,
    *banking.CARDS,
    *network.IP_ADDRESSES,
    *identity.BY_CUE,
    *phones.NATIONAL,
    *addresses_en.RULES,
    *addresses_zh.RULES,
    *names_en.RULES,
    *names_zh.RULES,
    *pairs.RULES,
)
