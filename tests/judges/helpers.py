"""Stand-ins that know what each painted picture shows: its number, and never a dragon."""

import math
import re

import pyarrow as pa

import caption_assets as ca
from tests.support.endpoint import completion
from tests.support.pictures import number_in, painted

CHECKED = {"name": "checked", "kind": "verify"}
MATCH = {"name": "match", "kind": "match"}
CAPTION = {"name": "caption"}


class StandInSiglip:
    """A text scores 0.2 if it names the first picture's number, and 0.01 more for each `good`."""

    def __init__(self):
        self.batches = []

    @property
    def texts(self):
        return [text for batch in self.batches for _, text in batch]

    def scores(self, pairs):
        self.batches.append([(list(map(number_in, files)), text) for files, text in pairs])
        return [
            0.2 * (str(numbers[0]) in re.findall(r"\d+", text)) + 0.01 * text.count("good")
            for numbers, text in self.batches[-1]
        ]


def with_chances(text, *tokens):
    """A reply whose tokens are each a dict of the likeliest ones, the chosen one first."""
    body = completion(text)
    content = [
        {
            "token": next(iter(chances)),
            "top_logprobs": [{"token": t, "logprob": math.log(p)} for t, p in chances.items()],
        }
        for chances in tokens
    ]
    body["choices"][0]["logprobs"] = {"content": content}
    return body


def sentence_in(request):
    found = re.search(r'"(.*)".*yes or no', request.prompt, re.DOTALL)
    return found and found[1]


def judging(write):
    """A script that captions with `write`. It believes dragons at 0.1, maybes at 0.4, else 0.9."""

    def script(request):
        if not (sentence := sentence_in(request)):
            return write(request)
        yes = 0.1 if "dragon" in sentence else 0.4 if "Maybe" in sentence else 0.9
        return with_chances("Yes" if yes > 0.5 else "No", {"Yes": yes, "No": 1 - yes})

    return script


def dragon_on_even(request):
    number = request.numbers[0]
    return f"It shows number {number}." + ("" if number % 2 else " A dragon flies over it.")


def run(source, endpoint, **settings):
    return ca.caption(
        source, name="set", model=endpoint.model, endpoint=endpoint.url, progress=False, **settings
    )


def column(results, name):
    return results.to_arrow()[name].to_pylist()


def flags(results):
    from caption_assets.store.table import entries

    return [set(entry.record.flags) for entry in entries(results.snapshot)]


def calls(endpoint):
    """How many captions and how many questions were asked for since this was last called."""
    questions = sum(bool(sentence_in(request)) for request in endpoint.requests)
    counts = len(endpoint.requests) - questions, questions
    endpoint.reset()
    return counts


def table(**columns):
    count = len(next(iter(columns.values())))
    return pa.table({"image": [painted(n + 1) for n in range(count)], **columns})
