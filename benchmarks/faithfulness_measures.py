"""The arithmetic of the faithfulness benchmark. Every interval resamples whole pictures."""

import json
import re

import numpy as np

RESAMPLES = 2000


class Vocabulary:
    """Finds the kinds of object that a text names. The longest phrase wins: a hot dog is no dog."""

    def __init__(self, path, labelled):
        listed = json.loads(path.read_text("utf-8"))
        self._kinds = dict.fromkeys(listed.get("nothing", []))
        for kind, words in ({kind: [] for kind in labelled} | listed["objects"]).items():
            self._kinds |= dict.fromkeys([kind.lower(), *words], kind)
        phrases = "|".join(map(re.escape, sorted(self._kinds, key=len, reverse=True)))
        self._pattern = re.compile(rf"\b({phrases})(?:e?s)?\b")

    def named_in(self, text):
        return {self._kinds[phrase] for phrase in self._pattern.findall(text.lower())} - {None}


def halves(pictures):
    """The half that thresholds are chosen on, and the half that is reported. Both get pairs."""
    ordered = sorted(pictures, key=lambda one: (bool(one["pairs"]), one["file_name"]))
    return ordered[0::2], ordered[1::2]


def auroc(true, false):
    """The chance that a true text outscores a false one, of any picture. A tie counts as half."""
    true, false = np.array(true)[:, None], np.array(false)[None, :]
    return float(np.mean((true > false) + 0.5 * (true == false)))


def with_interval(measure, pictures):
    """`measure` of the pictures, and the ends of its 95% bootstrap interval."""
    if not pictures or np.isnan(measure(pictures)):
        return float("nan"), float("nan"), float("nan")
    draws = np.random.default_rng(0).integers(len(pictures), size=(RESAMPLES, len(pictures)))
    values = [measure([pictures[at] for at in draw]) for draw in draws]
    return measure(pictures), *np.nanpercentile(values, [2.5, 97.5]).tolist()


def ratio(above, below):
    """A measure of pictures that are each a dict of counts."""

    def measure(pictures):
        total = sum(one[below] for one in pictures)
        return sum(one[above] for one in pictures) / total if total else float("nan")

    return measure


def pooled_auroc(pictures):
    """A measure of pictures that are each a list of (true, false) scores."""
    return auroc(*zip(*(pair for one in pictures for pair in one), strict=True))


def match_threshold(right):
    """The highest that flags at most 1% of right captions, which leaves a margin under 2%."""
    return float(np.floor(sorted(right)[len(right) // 100] * 1000) / 1000)


def verify_threshold(true):
    """In steps of 0.05, the highest that keeps four in five of the true statements."""
    steps = [step / 20 for step in range(1, 20)]
    kept = [at for at in steps if sum(score >= at for score in true) >= 0.8 * len(true)]
    return max(kept, default=steps[0])


def object_counts(caption, picture, vocabulary):
    """An object is invented if neither the labels nor any of the reference captions has it."""
    labelled = set(picture["objects"])
    present = labelled.union(*map(vocabulary.named_in, picture["captions"]))
    named = vocabulary.named_in(caption)
    return {
        "captions": bool(caption),
        "named": len(named),
        "invented": len(named - present),
        "labelled": len(labelled),
        "found": len(named & labelled),
        "words": len(caption.split()),
    }
