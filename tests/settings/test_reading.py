import contextlib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from caption_assets.errors import UsageError
from caption_assets.settings.layers import overlay
from caption_assets.settings.reading import read_config, read_yaml, validate

CLEAN = "prompts: [Décris]\norder: picture_first\nsampling:\n  max_tokens: 9\n"
SECRET = "sk-made-up-0123456789"


def read(text):
    return read_yaml(text.encode(), "a.yaml")


def load(text):
    return validate(overlay({"source": {"location": "photos"}}, read(text)), "a.yaml")


def refusal(text):
    with pytest.raises(UsageError) as caught:
        load(text)
    assert str(caught.value).startswith("a.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}rules:\nengine: {{}}\nstages:\n".encode(),
        "Prompt: Décris\n' Order ': Picture-First\nSAMPLING: {max-tokens : 9}".encode(),
        "prompts:\n- Décris\n-\norder: picture first\nsampling: {maxTokens: 9}".encode(),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(data):
    assert read_yaml(data, "a.yaml") == yaml.safe_load(CLEAN)


def test_text_settings_keep_what_was_typed():
    loaded = load("source: {location: 2024-01-02, revision: 0123456, subset: no, split: 1.10}")
    assert loaded.source.model_dump(exclude_defaults=True) == {
        "location": "2024-01-02",
        "revision": "0123456",
        "subset": "no",
        "split": "1.10",
    }
    assert load("chunk_size: 0100").chunk_size == 100
    assert load("rules: {loop: Off}").rules.loop is False
    assert load(r"source: 'C:\new'").source.location == r"C:\new"


def test_names_of_the_users_own_are_untouched():
    text = """
    json_schema: {properties: {Max-Tokens: {enum: [yes, no, true, null]}, api_key: {}, prompt: {}}}
    sampling: {extra: {Top-K: {1: off}}}
    engine: {endpoints: [{URL: "http://127.0.0.1:1/v1", Extra-Body: {Model: 1.5}}]}
    exports: {My-Key: {Format: JSONL, to: Out}, key: {format: csv, to: b}}
    """
    loaded = load(text)
    assert loaded.json_schema["properties"] == {
        "Max-Tokens": {"enum": ["yes", "no", True, None]},
        "api_key": {},
        "prompt": {},
    }
    assert loaded.sampling.extra == {"Top-K": {"1": False}}
    assert loaded.engine.endpoints[0].extra_body == {"Model": 1.5}
    assert (loaded.exports["My-Key"].format, loaded.exports["My-Key"].to) == ("jsonl", "Out")


def test_layers_overlay():
    below = read("prompts: [a, b]\nmodel: m\nsampling: {seed: 1}")
    above = read("prompt: c\nmodel:\nsampling:")
    assert overlay(below, above) == {"prompts": ["c"], "model": None, "sampling": {"seed": 1}}


def test_anchors_and_merges_work():
    stages = load("stages:\n- &one {name: a, model: m}\n- {<<: *one, name: b}").stages
    assert [(stage.name, stage.model) for stage in stages] == [("a", "m"), ("b", "m")]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.text(), JSON)
def test_what_is_saved_reads_back(text, value):
    values = {"system": text, "json_schema": {"a": value}, "sampling": {"extra": {"a": value}}}
    assert read(yaml.safe_dump(values)) == values


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model: a\nmodel: b", "line 2: 'model' repeats the setting on line 1"),
        ("prompt: a\nPrompts: b", "line 2: 'Prompts' repeats the setting on line 1"),
        ("sampling:\n\tseed: 1", "YAML does not take tabs"),
        ("stages:\n- name: a\n\xa0\xa0model: b", "line 3: YAML cannot read this indentation"),
        ("model:\xa0a\npreset: b", "no-break"),
        ("```yaml\nmodel: a\n```", "Markdown"),
        ("model: a\nprompt:", "line 2: 'prompt' is blank"),
        ("- a\n- b", "line 1: settings are `name: value` lines"),
        ("model: a\n---\nmodel: b", "Keep one document"),
        ("prompt: {column:x}", "in quotes"),
        ("prompt: {column:x} in short", "starts with {column:NAME}"),
        ("prompts:\n- Shorten: {column:x}", "line 2: text was expected"),
        ('source: "C:\\Users\\me"', "Windows path in single quotes"),
        ('source: {location: "C:\\new\\train"}', "Windows path in single quotes"),
        ("model: !!python/name:os.getcwd", "no `!` tags"),
        ("model: \x01", "Save it as UTF-8"),
        ("a: &a [*a]", "alias stands inside"),
        ("a: " + "[" * 5000, "at most 50 deep"),
        (BOMB, "at most 50,000 values"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 500}]", "with aliases expanded"),
        ("#" * (2**20 + 1), "over 1 MiB"),
        ("modle: a", "modle is not a setting. Did you mean model?"),
        ("temperature: 1", "Did you mean sampling.temperature,"),
        ("stages: [{name: a, sampling: {temprature: 1}}]", "stages[0].sampling.temprature is not"),
        ("sampling: {logit_bias: {}}", "go under `extra`"),
        ("rules: {retry_sampling: {temprature: 1}}", "rules.retry_sampling.temprature is not"),
        ("sampling: {temperature: 3}", "sampling.temperature should be less than or equal to 2"),
        ("sampling:\n  temperature: 0,7", "written as in 1000 or 0.7"),
        ("sampling: hot", "sampling should be a section"),
        ("chunk_size: yes", "chunk_size should be a valid integer"),
        ("engine: {kind: vlm}", "Did you mean vllm?"),
        ("prompt: ' '", "prompts[0] should not be blank"),
        ("stages: [{prompt: a}]", "stages[0].name is required"),
        ("rules: {min_words: 5, max_words: 2}", "min_words is more than max_words"),
        ("a: 1\nb: 2", "has 2 faults"),
        ("json_schema: {type: text}", "json_schema.type is not valid JSON Schema"),
        ("json_schema: {items: {$ref: 'http://127.0.0.1:1/a'}}", "Nothing is downloaded"),
        ("json_schema: {items: {$ref: '#/$defs/gone'}}", "which is not in it"),
        ("json_schema: {$ref: '#'}", "back to itself"),
        ("json_schema: {$schema: [1]}", "json_schema"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_explained(text, said):
    assert said in refusal(text)


def test_a_schema_may_refer_to_its_own_parts():
    assert load("json_schema: {$defs: {a: {items: {$ref: '#/$defs/a'}}}, $ref: '#/$defs/a'}")


@pytest.mark.parametrize(
    "text",
    [
        "api_key: %s",
        "HF-Token: %s",
        "engine: {endpoints: [{url: 'http://127.0.0.1:1/v1', OPENAI_API_KEY: %s}]}",
        "sampling: {extra: {headers: {Authorization: %s}}}",
        "source: s3://me:%s@bucket/a",
    ],
)
def test_a_secret_is_sent_to_the_environment(text):
    said = refusal(text % SECRET)
    assert "environment" in said and SECRET not in said


@pytest.mark.parametrize(
    "text",
    ["a: *%s", "a: !%s b", "a: '%s", "a: b: %s", "chunk_size: %s", "order: %s", "{token:%s}", "%s"],
)
def test_no_message_repeats_a_value(text):
    assert SECRET not in refusal(text % SECRET)


PIECES = [
    *("stages", "rules", "sampling", "prompt", "source", "json_schema", "orchestrator", "vllm"),
    *("retry_sampling", "dataset", "engine", "exports", "$ref", "<<", "&a ", "*a", "!!int ", "? "),
    *(": ", ": ", ": {", ": [", "}", "]", ", ", "\n", "\n  ", "- ", "1", "._", "~", '"\\U9'),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_ends_in_a_traceback(text):
    with contextlib.suppress(UsageError):
        load(text)


def test_a_config_may_be_partial_but_is_blamed_for_its_own_faults():
    path = Path("my.yaml")
    with pytest.raises(UsageError, match=r"Cannot read the --config file my\.yaml"):
        read_config(path, pytest.fail)
    path.write_text("source: {split: test}", encoding="utf-8")
    assert read_config(path, pytest.fail) == {"source": {"split": "test"}}
    path.write_text("source: {splits: test}", encoding="utf-8")
    with pytest.raises(UsageError, match=r"my\.yaml: source\.splits"):
        read_config(path, pytest.fail)
