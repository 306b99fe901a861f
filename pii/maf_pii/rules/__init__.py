"""The built-in rules. Where two matches overlap, the earlier rule decides the type."""

from maf_pii.rules import banking, identity, key_values, network, optional, phones
from maf_pii.rules.addresses import en as addresses_en
from maf_pii.rules.addresses import zh as addresses_zh
from maf_pii.rules.names import en as names_en
from maf_pii.rules.names import zh as names_zh
from maf_pii.rules.rule import Rule
from maf_pii.rules.secrets import formats, labelled

RULES: tuple[Rule, ...] = (
    *formats.RULES,
    labelled.RULE,
    network.EMAIL,
    banking.IBAN,
    *phones.INTERNATIONAL,
    *identity.BY_FORMAT,
    *banking.CARDS,
    *optional.RULES,
    *network.IP_ADDRESSES,
    *identity.BY_CUE,
    *phones.NATIONAL,
    *addresses_en.RULES,
    *addresses_zh.RULES,
    *names_en.RULES,
    *names_zh.RULES,
    *key_values.RULES,
)
