"""Tells common English words from listed names and from unfamiliar words."""

import re
from collections.abc import Container

from maf_pii.rules.names.en import SURNAME_ENDING, is_word
from maf_pii.rules.rule import word_set
from maf_pii.rules.wordlists.en import GIVEN, SURNAMES, TECHNOLOGY
from maf_pii.rules.wordlists.world import MORE_GIVEN, MORE_SURNAMES

ALL_GIVEN = GIVEN | MORE_GIVEN
ALL_SURNAMES = SURNAMES | MORE_SURNAMES
# Everyday words that the dictionary lacks.
INFORMAL = word_set(
    """alot altho anyways bro btw bruh cant couldnt didnt doesnt dont dunno emoji gonna gotta haha
    hahaha hasnt havent hmm idk imo isnt ive kinda lmao lmfao nah omg plz shouldnt sorta tbh thats
    theres theyre tho thx vlog wanna wasnt whats wifi wont wouldnt wtf yall youre yup dad mom dude
    anybody anything everything something somebody nobody myself yourself himself herself itself
    themselves ourselves else although whoever whatever whenever unlike towards among amongst
    against despite whose shall might ought app apps async auth backend config devops frontend login
    logout metadata middleware namespace plugin repo runtime signup timeout timestamp webhook
    workflow username inbox online offline checkout dataset changelog hotfix rollback rollout"""
)
# In lower case, these given names are more often words.
ALSO_WORDS = word_set(
    """ana ben billy bobby brad dan harry heather jasmine jenny jerry jimmy josh ken lewis marc
    martin matt mike molly otto patty sally sherry stan ted terry tom tony warren ole mats wei ming
    mei ida raj avi eli luc randy joe eva francisco antonio diego jose paulo"""
)
_ELONGATED = re.compile(r"(.)\1\1|ww\Z")


class Dictionary:
    """`words` holds common words in lower case. If it is empty, no word counts as unfamiliar."""

    def __init__(self, words: Container[str]) -> None:
        self.words = words

    def is_common(self, word: str) -> bool:
        if word in ALL_GIVEN or word in MORE_SURNAMES:
            return False
        if is_word(word) or word in TECHNOLOGY or word in self.words or word in INFORMAL:
            return True
        stems = [word.removesuffix(ending) for ending in ("s", "es", "d", "ed", "ing", "ly")]
        stems += [stems[4] + "e", re.sub(r"ie[sd]\Z", "y", word)]
        return any(stem in self.words for stem in stems)

    def is_unfamiliar(self, word: str) -> bool:
        if not self.words or len(word) < 3 or _ELONGATED.search(word):
            return False
        return not self.is_common(word)


def ends_as_surname(word: str) -> bool:
    return SURNAME_ENDING.search(word) is not None
