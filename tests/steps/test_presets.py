import pytest

from caption_assets.digests import digest
from caption_assets.errors import UsageError
from caption_assets.settings.reading import read_config
from caption_assets.steps.chat.presets import PRESETS
from tests.steps.test_plan import plan
from tests.support.needs import CHECKOUT


def test_presets_never_change():
    assert {name: digest(options, length=6) for name, options in PRESETS.items()} == {
        "short": "a2d5e3",
        "detailed": "30e03f",
        "tags": "c1b482",
        "alt-text": "472dfb",
        "ocr": "e5c7b7",
        "recaption": "23177b",
        "character": "ced71a",
        "style": "98b65e",
        "motion": "49c133",
        "camera": "370523",
        "events": "0a474b",
    }


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_plans(name):
    (stage,) = plan(preset=name).stages
    assert stage.settings.prompts == PRESETS[name]["prompts"]
    assert plan(preset=f" {name.upper().replace('-', '_')}").id == plan(preset=name).id


def test_recaption_reads_txt_unless_told_another_column():
    assert plan(preset="recaption").columns == {"txt"}
    assert plan(preset="recaption:TEXT").columns == {"TEXT"}
    with pytest.raises(UsageError, match="no preset 'tags:x'"):
        plan(preset="tags:x")


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("examples/*.yaml")), ids=lambda p: p.stem)
def test_each_example_loads_and_plans(path):
    recipe = plan(**read_config(path, pytest.fail))
    recipe.check_columns(["caption"])
    assert recipe.id != plan().id
    assert all(stage.settings.sampling.max_tokens for stage in recipe.stages)
