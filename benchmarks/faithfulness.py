"""How often captions invent objects, and how well the judges tell true from false.

    python -m benchmarks.faithfulness FOLDER [--work DIR]

FOLDER has pictures, in itself or in `images/`, and a `labels.jsonl` with a line for each:

    {"file_name": "a.jpg", "objects": ["dog"], "captions": ["A dog runs."],
     "pairs": [{"kind": "replace_obj", "true": "A dog runs.", "false": "A cat runs."}]}

Everything goes through the product. With --work, its store stays in DIR, so that it can resume.
Thresholds are chosen on one half of the pictures. Figures are of the other, unless they say so.
"""

import argparse
import json
import tempfile
from pathlib import Path

import caption_assets as ca
from benchmarks import faithfulness_measures as measures
from benchmarks.faithfulness_measures import pooled_auroc, ratio, with_interval
from caption_assets.digests import digest
from caption_assets.steps.judges.statements import statements
from caption_assets.steps.judges.verify import THRESHOLD

MODELS = ["HuggingFaceTB/SmolVLM-500M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"]
WORDS = Path(__file__).with_name("faithfulness_words.json")
GROUPS = {"objects and attributes": False, "relations": True}
"""The groups of pairs, each with whether its kinds end in `_rel`."""


class Bench:
    def __init__(self, options):
        self.options = options
        folder = options.folder.resolve()
        self.root = folder / "images" if (folder / "images").is_dir() else folder
        lines = (folder / "labels.jsonl").read_text("utf-8").splitlines()
        blank = {"objects": [], "captions": [], "pairs": []}
        self.pictures = [blank | json.loads(line) for line in lines if line.strip()]
        self.tuning, self.reported = measures.halves(self.pictures)
        labelled = {kind for picture in self.pictures for kind in picture["objects"]}
        self.vocabulary = measures.Vocabulary(options.words, labelled)
        options.work.mkdir(parents=True, exist_ok=True)

    def run(self, name, rows, **settings):
        """The results table's rows, for a list of dicts that each have a `picture`."""
        source = self.options.work / f"{name}.jsonl"
        listed = ({"image": str(self.root / row["picture"])} | row for row in rows)
        text = "".join(json.dumps(row) + "\n" for row in listed)
        if not source.exists() or source.read_text("utf-8") != text:
            source.write_text(text, "utf-8")
        settings |= {"image_column": "image", "picture_root": self.root}
        results = ca.caption(source, name=name, store=self.options.work / "captions", **settings)
        return results.sql("SELECT * FROM captions").to_arrow_table().to_pylist()

    def match(self):
        swapped = {}
        for half in (self.tuning, self.reported):
            for at, picture in enumerate(half):
                # Each caption goes to another picture of its own half.
                for step, text in enumerate(picture["captions"] if len(half) > 1 else ()):
                    other = half[(at + 1 + step % (len(half) - 1)) % len(half)]
                    swapped.setdefault(other["file_name"], []).append(text)
        rows = [
            {"picture": one["file_name"], "text": text}
            for one in self.pictures
            for text in [*one["captions"], *swapped.get(one["file_name"], []), *claims(one)]
        ]
        found = self.run("match", rows, stages=[{"name": "match", "kind": "match", "of": "text"}])
        scores = {(row["picture"], row["text"]): row["match"] for row in found}

        def of(picture):
            name = picture["file_name"]
            texts = picture["captions"], swapped.get(name, [])
            return [[scores[name, text] for text in some] for some in texts]

        threshold = measures.match_threshold([s for one in self.tuning for s in of(one)[0]])
        counts = [
            {"right": len(right), "flagged": sum(score < threshold for score in right)}
            | {"swapped": len(wrong), "caught": sum(score < threshold for score in wrong)}
            for right, wrong in map(of, self.reported)
        ]
        print(f"\n## match, with the threshold {threshold}\n")
        for label, part, whole in (
            ("caught", "caught", "swapped"),
            ("flagged", "flagged", "right"),
        ):
            total = sum(one[whole] for one in counts)
            print(f"{total} {whole} captions, {label}: {shown(ratio(part, whole), counts, '.1%')}")
        self.report_pairs(scores)

    def model(self, model):
        options = self.options
        place = {"endpoint": options.endpoint} if options.endpoint else {"engine": "cpu"}
        settings = {"model": model, "sampling": {"seed": 0}, **place}
        scores = self.verified_claims(f"pairs-{digest(model, length=8)}", settings)
        tuning = [pair for one in pair_scores(self.tuning, scores, False) for pair in one]
        threshold = measures.verify_threshold([true for true, _ in tuning]) if tuning else THRESHOLD
        print(f"\n## {model}, with the verify threshold {threshold}\n")
        self.report_pairs(scores, threshold)
        for preset in options.preset:
            name = f"captions-{digest(model, preset, length=8)}"
            self.report_captions(preset, self.captions(name, preset, threshold, settings))

    def verified_claims(self, name, settings):
        """The score of each picture's true and false texts, by (picture, text)."""
        if not (pictures := [one for one in self.pictures if one["pairs"]]):
            return {}
        rows = [{"picture": one["file_name"], "claims": "\n".join(claims(one))} for one in pictures]
        stages = [{"name": "pairs", "kind": "verify", "of": "claims"}]
        scores = {}
        found = self.run(name, rows, stages=stages, **settings)
        for row, picture in zip(found, pictures, strict=True):
            by_sentence = {one["sentence"]: one["score"] for one in row["pairs"] or []}
            for claim in claims(picture) if by_sentence else ():
                # As in the product, a text passes only if its worst sentence does.
                scores[row["picture"], claim] = min(
                    by_sentence[one.text] or 0 for one in statements(claim)
                )
        return scores

    def captions(self, name, preset, threshold, settings):
        """Each way of captioning the reported half. They share the plain caption and its scores."""
        rows = [{"picture": one["file_name"]} for one in self.reported]
        plain = {"name": "plain", "preset": preset}
        check = {"name": "checked", "kind": "verify", "threshold": threshold}

        def made_by(*stages):
            return self.run(name, rows, stages=list(stages), **settings)

        checked = made_by(plain, check)
        captions = {"plain": [row["caption"] for row in checked]}
        if (count := self.options.best_of) > 1:
            best = made_by(plain | {"best_of": count})
            captions[f"best of {count}"] = [row["caption"] for row in best]
        captions["verified, flagged rows left out"] = [
            row["caption"] if passes(row["checked"], threshold) else None for row in checked
        ]
        for on_fail in self.options.on_fail:
            revised = made_by(plain, check | {"on_fail": on_fail})
            captions[f"verified, {on_fail}"] = [row["caption"] for row in revised]
        return captions

    def report_pairs(self, scores, threshold=None):
        for group, is_relation in GROUPS.items():
            if not (pictures := pair_scores(self.reported, scores, is_relation)):
                continue
            pairs = [pair for one in pictures for pair in one]
            line = f"{len(pairs)} pairs of {len(pictures)} pictures, {group}: "
            line += f"AUROC {shown(pooled_auroc, pictures, '.3f')}"
            line += f", prefers the true one in {sum(t > f for t, f in pairs) / len(pairs):.0%}"
            if threshold is not None:
                line += f", keeps {sum(t >= threshold for t, _ in pairs) / len(pairs):.0%} of true"
                line += f", fails {sum(f < threshold for _, f in pairs) / len(pairs):.0%} of false"
            both = pair_scores(self.pictures, scores, is_relation)
            line += f". All {sum(map(len, both))} pairs of both halves: "
            print(f"{line}AUROC {shown(pooled_auroc, both, '.3f')}")

    def report_captions(self, preset, captions):
        """A row that failed or was left out counts as an empty caption, which costs recall."""

        def counts(texts):
            return [
                measures.object_counts(text or "", picture, self.vocabulary)
                for text, picture in zip(texts, self.reported, strict=True)
            ]

        print(
            f"\n| preset {preset} | invented | of objects named | recall | words "
            "| invented, to plain | recall, to plain |\n|---|---|---|---|---|---|---|"
        )
        plain = counts(captions["plain"])
        for label, texts in captions.items():
            both = [
                own | {f"plain {key}": count for key, count in base.items()}
                for own, base in zip(counts(texts), plain, strict=True)
            ]
            cells = [
                f"{sum(one['invented'] for one in both)} of {sum(one['named'] for one in both)}",
                shown(ratio("invented", "named"), both, ".1%"),
                shown(ratio("found", "labelled"), both, ".1%"),
                shown(ratio("words", "captions"), both, ".0f"),
                *(shown(ratio(key, f"plain {key}"), both, ".2f") for key in ("invented", "found")),
            ]
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


def passes(sentences, threshold):
    return all(one["score"] is not None and one["score"] >= threshold for one in sentences or ())


def claims(picture):
    texts = (pair[side] for pair in picture["pairs"] for side in ("true", "false"))
    return list(dict.fromkeys(map(one_line, texts)))


def one_line(text):
    return " ".join(text.split()).rstrip(",:")


def pair_scores(pictures, scores, is_relation):
    """For each picture that has such pairs, their (true, false) scores."""
    found = [
        [
            tuple(scores[one["file_name"], one_line(pair[side])] for side in ("true", "false"))
            for pair in one["pairs"]
            if pair.get("kind", "").endswith("_rel") == is_relation
            and (one["file_name"], one_line(pair["true"])) in scores
        ]
        for one in pictures
    ]
    return [pairs for pairs in found if pairs]


def shown(measure, pictures, form):
    value, low, high = with_interval(measure, pictures)
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, help="Keeps the store.")
    parser.add_argument("--model", nargs="*", default=MODELS, help="Each captions and verifies.")
    parser.add_argument("--endpoint", help="Serves the model, in place of the cpu engine.")
    parser.add_argument("--preset", nargs="*", default=["short", "detailed"])
    parser.add_argument("--best-of", type=int, default=4)
    parser.add_argument(
        "--on-fail", nargs="*", default=["drop", "retry"], choices=["drop", "retry"]
    )
    parser.add_argument("--no-match", action="store_true", help="Leave out the test of `match`.")
    parser.add_argument("--words", type=Path, default=WORDS, help="Other words for each object.")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        options.work = options.work or Path(scratch)
        bench = Bench(options)
        tuning, reported = len(bench.tuning), len(bench.reported)
        print(f"Tuned on {tuning} pictures; figures are of {reported} others.")
        if not options.no_match and any(picture["captions"] for picture in bench.tuning):
            bench.match()
        for model in options.model:
            bench.model(model)


if __name__ == "__main__":
    main()
