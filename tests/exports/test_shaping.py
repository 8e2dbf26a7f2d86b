import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption_assets.exports.shaping import Shaper, with_affixes, without_affixes
from caption_assets.settings.exports import ExportSettings
from caption_assets.steps.text import clip_tokens, count_words
from caption_assets.store.sidecars import one_line
from tests.exports.helpers import edit, export, folder_of, says, table_of, texts_in
from tests.support.cli import exported
from tests.support.datasets import captioned

PREFIXES = st.sampled_from(
    ["", "ohwx", "ohwx, ", "ohwx,", "a photo of sks ", "[trigger]", "画風、"]
)
SUFFIXES = st.sampled_from(["", "zxc style", ", zxc", " by zxc."])
WORDS = st.sampled_from(["A", "cat", "sits.", "red,", "Dr.", "3.5", "猫", "window!", "naïve"])
CAPTIONS = st.lists(WORDS, max_size=40).map(lambda words: " ".join([*words, "end"]))


@pytest.mark.parametrize(
    ("prefix", "text", "suffix", "joined"),
    [
        ("ohwx", "A cat.", "", "ohwx, A cat."),
        ("ohwx,", "A cat.", "", "ohwx, A cat."),
        ("ohwx, ", "A cat.", "", "ohwx, A cat."),
        ("a photo of ", "a cat", "", "a photo of a cat"),
        ("ohwx", "ohwx sits.", "", "ohwx sits."),
        ("cat", "cathedral", "", "cat, cathedral"),
        ("", "A cat.", "zxc style", "A cat. zxc style"),
        ("", "cat, sofa", "zxc", "cat, sofa, zxc"),
        ("", "cat, zxc", ", zxc", "cat, zxc"),
        ("画風、", "猫。", "終", "画風、猫。終"),
    ],
)
def test_trigger_words_are_joined_as_a_person_would(prefix, text, suffix, joined):
    """CASES joycaption#34."""
    assert with_affixes(text, prefix, suffix) == joined


@given(CAPTIONS, st.sampled_from(["", "."]), PREFIXES, SUFFIXES)
def test_affixes_come_off_again(text, stop, prefix, suffix):
    written = one_line(with_affixes(text + stop, prefix, suffix))
    assert without_affixes(written, prefix, suffix) == text + stop


@pytest.mark.parametrize(
    ("budget", "size"),
    [("max_words", count_words), ("max_clip_tokens", clip_tokens), ("max_characters", len)],
)
@given(CAPTIONS, PREFIXES, SUFFIXES, st.integers(1, 30))
def test_a_budget_holds_and_keeps_the_affixes(budget, size, text, prefix, suffix, room):
    most = size(with_affixes("x", prefix, suffix)) + room
    settings = ExportSettings(to="x", prefix=prefix, suffix=suffix, **{budget: most})
    shaped, cut = Shaper(settings).shape(text)
    assert size(shaped) <= most
    assert cut == (shaped != with_affixes(text, prefix, suffix))
    assert not shaped or (shaped.startswith(prefix) and shaped.endswith(suffix))


def test_long_captions_are_cut_at_a_sentence_and_counted(endpoint):
    """CASES taggui#324 and sd-scripts#1316."""
    snapshot = captioned(folder_of("a.jpg", "b.jpg"), endpoint)
    edit(snapshot, 0, "A cat sits. It is grey. It looks out of a tall window.")
    asked = len(endpoint.requests)
    said = export("txt", "out", "--prefix", "ohwx", "--max-words", 9)
    assert texts_in("out") == {
        "a.txt": "ohwx, A cat sits. It is grey.",
        "b.txt": f"ohwx, {says(1)}",
    }
    assert "Over the length budget, and cut to fit (1): a.jpg" in said.err
    assert len(endpoint.requests) == asked
    assert (
        "alone fill --max-words" in export("txt", "o", "--prefix=a b", "--max-words=2", code=2).err
    )


def test_a_stage_or_a_prompt_can_be_chosen(endpoint):
    endpoint.script = lambda request: f"The reply to {request.prompt} is here."
    stages = [{"name": "tags", "prompts": ["one"]}, {"name": "long", "prompts": ["two", "three"]}]
    captioned(folder_of("a.jpg"), endpoint, stages=stages)

    def prompts(*words):
        return [caption.split()[3] for caption in exported("set", *words)[0]["captions"]]

    assert prompts() == ["two", "three"]
    assert prompts("--prompt-index", 1) == ["three"]
    assert prompts("--stage", "tags") == ["one"]
    assert "takes the first" in export("txt", "out").err
    assert "Its stages: tags, long" in export("txt", "out", "--stage", "x", code=2).err
    assert "has 2 prompt(s)" in export("txt", "out", "--prompt-index", 2, code=2).err


def test_a_filter_sees_the_caption_and_the_sources_columns(endpoint):
    source = table_of(["a", "b", "c"], score=[1, 5, 9], caption=["x", "y", "x"])
    edit(captioned(source, endpoint), 1, "Two words")

    def keys(where):
        return "".join(row["key"] for row in exported("set", "--where", where))

    assert keys("score > 3") == "bc"
    assert keys("words > 2 AND len(flags) = 0") == "c"  # The picture of "a" is blank.
    assert keys("caption LIKE '%number 2%'") == "c"
    assert keys("source_caption = 'y' AND edited AND width = 96") == "b"
    assert "No row matches" in export("csv", "o.csv", "--where", "score > 9", code=1).err
    assert "no column 'nope'" in export("csv", "o.csv", "--where", "nope > 9", code=2).err
