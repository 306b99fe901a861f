"""Loads a model's tokenizer from whichever files it has."""

from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer
from tokenizers.processors import RobertaProcessing

from maf_pii.findings import ModelMissing
from maf_pii.ner.transformer.files import ModelFiles


class Vocabulary:
    """The words that a tokenizer keeps whole, which are the common ones."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.is_cased = self._ids("The") != self._ids("the")

    def __contains__(self, word: object) -> bool:
        # Without case, a vocabulary holds common names too, and cannot tell them from words.
        if not (self.is_cased and isinstance(word, str) and len(word) > 2):
            return False
        ids = self._ids(word)
        return len(ids) == 1 and self._tokenizer.decode(ids).strip() == word

    def _ids(self, word: str) -> list[int]:
        return list(self._tokenizer.encode(f" {word}", add_special_tokens=False).ids)


def load_tokenizer(files: ModelFiles) -> Tokenizer:
    tokenizer = _read(files)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # Scanned text that spells "[SEP]" is text, and must not end the model's input.
    tokenizer.encode_special_tokens = True
    # BPE and SentencePiece tokenizers would keep the words that they have read.
    if resize_cache := getattr(tokenizer.model, "_resize_cache", None):
        resize_cache(0)
    return tokenizer


def _read(files: ModelFiles) -> Tokenizer:
    vocabulary = files.find("tokenizer.json", "vocab.txt", "vocab.json")
    if vocabulary and vocabulary.name == "tokenizer.json":
        return Tokenizer.from_file(str(vocabulary))
    if vocabulary and vocabulary.name == "vocab.txt":
        settings = files.json("tokenizer_config.json")
        pieces = BertWordPieceTokenizer(
            str(vocabulary),
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
        )
        return Tokenizer.from_str(pieces.to_str())
    if vocabulary and (merges := files.find("merges.txt")):
        pairs = ByteLevelBPETokenizer(str(vocabulary), str(merges), add_prefix_space=True)
        end, start = ((token, pairs.token_to_id(token)) for token in ("</s>", "<s>"))
        pairs.post_processor = RobertaProcessing(end, start)
        return Tokenizer.from_str(pairs.to_str())
    raise ModelMissing(
        f"{files.name!r} has no tokenizer.json, vocab.txt or vocab.json: write the first into the "
        "model's folder, with `AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)`"
    )
