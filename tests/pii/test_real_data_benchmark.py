import json

from benchmarks.pii import real_data

FILLER = "total = total + 1\n" * 40


def test_the_halves_share_no_file_and_leave_out_tests(tmp_path):
    for number in range(20):
        (tmp_path / f"part{number}.py").write_text(f"{FILLER}count = {number}\n")
    (tmp_path / "test_part.py").write_text(FILLER)
    files = list(real_data.source_files(tmp_path, tests=False))
    tuning, held_out = (
        set(real_data.chosen(files, held_out=half, limit=50)["Python"]) for half in (False, True)
    )
    assert tuning.isdisjoint(held_out)
    assert len(tuning | held_out) == 20


def test_examples_are_read_from_an_api_description_and_scored(tmp_path, capsys):
    examples = {"one": {"value": {"email": "lin@example.com"}}, "two": {"value": {"id": 7}}}
    description = {"paths": {"/a": {"examples": examples}, "/b": {"example": {"pin": "4821"}}}}
    (tmp_path / "api.json").write_text(json.dumps(description))
    real_data.report("API replies", {"shop": list(real_data.api_replies(tmp_path))})
    assert "| shop | 3 | 33.3% | 66.7% |" in capsys.readouterr().out
