"""Models in folders. Each has a real tokenizer, and weights that mark the pieces of one name."""

import json
import shutil
import sys
from contextlib import closing

import numpy as np
import pytest

from maf_pii import ModelMissing, Ner, ScanError

SENTENCEPIECE = ("FacebookAI/xlm-roberta-base", "tokenizer.json")
BYTE_PAIRS = ("FacebookAI/roberta-base", "vocab.json", "merges.txt")
WORDPIECE = ("dslim/bert-base-NER", "vocab.txt", "tokenizer_config.json")
NAME = "Zephyrine Okonkwo"
MARKED = f"😀 In Lisbon, we met ⟦person:{NAME}⟧ for lunch."


@pytest.fixture
def make(transformer, tmp_path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import save_file

    from maf_pii.ner.transformer.files import ModelFiles
    from maf_pii.ner.transformer.tokenizer import load_tokenizer

    def make(source=WORDPIECE, model_type="bert", labels=("O", "B-PER"), name=NAME, bias=0.0):
        for file in source[1:]:
            shutil.copy(hf_hub_download(source[0], file), tmp_path)
        config = {"model_type": model_type, "id2label": dict(enumerate(labels))}
        config |= {"num_hidden_layers": 0, "num_attention_heads": 1, "max_position_embeddings": 16}
        (tmp_path / "config.json").write_text(json.dumps(config))
        tokenizer = load_tokenizer(ModelFiles(str(tmp_path)))
        words = np.tile([1.0, 0.0], (tokenizer.get_vocab_size(), 1))
        words[tokenizer.encode(name, add_special_tokens=False).ids] = [0, 1]
        root = "bert" if model_type == "bert" else "roberta"
        weights = {
            f"{root}.embeddings.word_embeddings.weight": words,
            f"{root}.embeddings.position_embeddings.weight": np.zeros((16, 2)),
            f"{root}.embeddings.LayerNorm.weight": np.ones(2),
            f"{root}.embeddings.LayerNorm.bias": np.zeros(2),
            "classifier.weight": np.eye(2) * 9,
            "classifier.bias": np.full(2, bias),
        }
        halved = {key: array.astype(np.float16) for key, array in weights.items()}
        save_file(halved, tmp_path / "model.safetensors")
        return tmp_path

    return make


def load(folder, language="en"):
    return closing(Ner({language: str(folder)}))


@pytest.mark.parametrize(
    ("source", "model_type", "labels"),
    [
        (WORDPIECE, "bert", ("O", "I-GIVENNAME")),
        (SENTENCEPIECE, "xlm-roberta", ("O", "S-PERSON")),
        (BYTE_PAIRS, "roberta", ("O", "PER")),
    ],
)
def test_each_kind_of_tokenizer_gives_exact_offsets(make, remark, source, model_type, labels):
    with load(make(source, model_type, labels)) as ner:
        for marked in (MARKED, "and so on " * 20 + MARKED):
            assert remark(marked, ner) == marked


def test_a_chinese_name_is_found_with_no_spaces_around_it(make, remark):
    marked = "昨天下午⟦person:翌宸⟧把报告发给了大家"
    with load(make(name="翌宸", source=SENTENCEPIECE, model_type="xlm-roberta"), "zh") as ner:
        assert (remark(marked, ner), "⟦" in remark(marked)) == (marked, False)


def test_any_other_architecture_runs_from_its_onnx_graph(make, remark):
    import onnx.parser
    from safetensors.numpy import load_file

    folder = make(model_type="deberta-v2")
    with pytest.raises(ModelMissing, match="optimum-cli export onnx"):
        load(folder)
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 21]>
        lookup (int64[1, n] input_ids, int64[1, n] attention_mask) => (float16[1, n, 2] logits) {
            logits = Gather(table, input_ids)
        }"""
    )
    table = load_file(folder / "model.safetensors")["roberta.embeddings.word_embeddings.weight"]
    model.graph.initializer.append(onnx.numpy_helper.from_array(table * 9, "table"))
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx/model.onnx")
    with load(folder) as ner:
        assert remark(MARKED, ner) == MARKED


def test_person_labels_are_told_from_the_rest(transformer):
    from maf_pii.ner.transformer.labels import is_person

    people = "B-PER I-PERSON per S_PER U-NAME B-FIRSTNAME I-last_name B-SURNAME B-GIVENNAME1 PER-B"
    others = "O B-ORG I-PERCENT B-USERNAME B-COMPANYNAME I-ACCOUNTNAME B-PER.NOM LABEL_1 B-PERIOD"
    people += " person-actor B-PER.NAM L-PATIENT B-private_person"
    assert list(filter(is_person, f"{people} {others}".split())) == people.split()


def test_a_model_with_no_person_label_is_refused_with_its_labels(make):
    with pytest.raises(ModelMissing, match=r"no label for a person.*O, B-GENE"):
        load(make(labels=("O", "B-GENE")))


def test_pickled_weights_and_a_models_own_code_are_left_alone(make):
    folder = make()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelMissing, match="pickled weights are never loaded"):
        load(folder)
    (folder / "pytorch_model.bin").rename(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForTokenClassification": "custom.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelMissing, match=r"needs model\.onnx"):
        load(folder)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "vocab.txt"])
def test_a_damaged_file_is_an_error_at_the_start(make, file):
    folder = make()
    (folder / file).write_text("{")
    with pytest.raises(ModelMissing, match="cannot be loaded"):
        load(folder)


def test_output_that_is_not_a_number_is_never_taken_for_no_name(make):
    with pytest.raises(ModelMissing, match="not a number"):
        load(make(bias=np.nan))


def test_a_failure_of_the_runtime_refuses_the_scan(make, scanner, monkeypatch):
    with load(make()) as ner:
        monkeypatch.setattr(ner._models["en"]._finder._classifier, "_inputs", [])
        with pytest.raises(ScanError, match=r"^the name model failed with \w+$"):
            scanner.scan(f"We met {NAME} for lunch.", ner=ner)


def test_a_folder_with_no_model_says_what_it_needs(tmp_path):
    with pytest.raises(ModelMissing, match=r"needs config\.json"):
        load(tmp_path / "absent")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModelMissing, match=r"pip install .*\[transformer\]"):
        Ner({"en": "dslim/bert-base-NER"})
