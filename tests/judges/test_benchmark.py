"""The faithfulness benchmark, on painted pictures whose right figures are known."""

import json

from benchmarks import faithfulness
from benchmarks import faithfulness_measures as measures
from tests.judges.helpers import calls, judging
from tests.support.pictures import write_folder


def test_objects_are_found_by_their_longest_phrase():
    words = measures.Vocabulary(faithfulness.WORDS, {"dragon"})
    text = "Two women feed hot dogs to a dragon at a train station, by a category of buses."
    assert words.named_in(text) == {"person", "hot dog", "dragon", "bus"}


def test_auroc_counts_ties_as_half_and_an_interval_holds_its_value():
    assert measures.auroc([1, 0.5], [0.5, 0]) == 0.875
    pictures = [{"hits": number % 2, "all": 1} for number in range(100)]
    value, low, high = measures.with_interval(measures.ratio("hits", "all"), pictures)
    assert (value, round(low, 1), round(high, 1)) == (0.5, 0.4, 0.6)


def test_thresholds_spare_right_texts():
    assert measures.verify_threshold([0.01, 0.02, 0.42, *[0.99] * 7]) == 0.4
    assert measures.match_threshold([0.01, 0.02, 0.0815, *[0.2] * 197]) == 0.081


def test_it_reports_each_kind_of_caption_and_resumes_at_no_cost(
    tmp_path, endpoint, siglip, capsys, monkeypatch
):
    folder = write_folder(tmp_path / "labelled", range(1, 5))
    with (folder / "labels.jsonl").open("w") as file:
        for number in range(1, 5):
            true = f"A cat, number {number}."
            pair = {"kind": "replace_obj", "true": true, "false": "A dragon."}
            labels = {"objects": ["cat"], "captions": [true], "pairs": [pair]}
            print(json.dumps({"file_name": f"{number:05}.jpg", **labels}), file=file)

    def write(request):
        is_first = request.body["seed"] == 0
        return "It is a cat. " + ("A dog rides a dragon." if is_first else "It is a good one.")

    endpoint.script = judging(write)
    monkeypatch.setattr(measures, "RESAMPLES", 20)
    arguments = [str(folder), "--work", "work", "--model", "stand-in", "--endpoint", endpoint.url]
    arguments += ["--preset", "short"]
    faithfulness.main(arguments)
    report = capsys.readouterr().out
    assert "2 swapped captions, caught: 100.0%" in report
    assert report.count("AUROC 1.000") == 4
    assert "| plain | 2 of 4 | 50.0% (50.0% to 50.0%) | 100.0%" in report
    assert "| verified, flagged rows left out | 0 of 0 | nan% (nan% to nan%) | 0.0%" in report
    for label in ("best of 4", "verified, drop", "verified, retry"):
        assert f"| {label} | 0 of 2 | 0.0% (0.0% to 0.0%) | 100.0%" in report

    endpoint.reset()
    faithfulness.main(arguments)
    assert (capsys.readouterr().out, calls(endpoint)) == (report, (0, 0))
