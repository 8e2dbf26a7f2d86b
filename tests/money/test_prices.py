"""Amounts as people type them, and what one reply costs. Nothing here makes a request."""

import pytest

from caption_assets.engines.prices import price_at
from caption_assets.engines.usage import Usage, usage_in
from caption_assets.errors import UsageError
from caption_assets.settings.engine import EndpointSettings, EngineSettings
from caption_assets.settings.money import parse_max_cost
from caption_assets.settings.reading import read_yaml, validate
from caption_assets.units import about_dollars, dollars

OPENAI = "https://api.openai.com/v1"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"


@pytest.mark.parametrize(
    ("typed", "amount"),
    [
        *((text, 5) for text in ("5", "$5", " $ 5.00 ", "5$", "5 USD", "US$5", "5,00", "5.", 5)),
        *{"0,005": 0.005, ".5": 0.5, "1e-3": 0.001, "0": 0, "1,000.50": 1000.5}.items(),
        ("1,000,000", 1e6),
        (2.1e-05, 2.1e-05),
    ],
)
def test_amounts_are_understood(typed, amount):
    assert parse_max_cost(typed) == amount


@pytest.mark.parametrize(
    "typed", ["-1", "$-1", -0.5, "nan", float("inf"), "1e999", "€5", "5k", "five", "1.2.3", True]
)
def test_other_amounts_are_refused(typed):
    with pytest.raises(UsageError, match=r"is not an amount\. Give a number of US dollars"):
        parse_max_cost(typed)


def test_a_doubtful_amount_is_explained():
    with pytest.raises(UsageError, match=r"could mean 1000 or 1\.000"):
        parse_max_cost("1,000")
    for left_by_the_shell in ("", "-bash.50", "/bin/zsh.5"):
        with pytest.raises(UsageError, match=r"Leave out the \$"):
            parse_max_cost(left_by_the_shell)


def test_dataset_yaml_takes_the_same_amounts():
    def engine(text):
        values = read_yaml(f"source: photos\nengine:\n{text}".encode(), "dataset.yaml")
        return validate(values, "dataset.yaml").engine

    given = engine("  budget: $1,250.50\n  price:\n    input: 0,15\n    output: $0.60\n")
    assert (given.budget, given.price.input, given.price.output) == (1250.5, 0.15, 0.6)
    for bad in ("-5", ".nan", "yes"):
        with pytest.raises(UsageError, match=r"engine\.budget.*not an amount"):
            engine(f"  budget: {bad}\n")
    with pytest.raises(UsageError, match="a comma starts the next setting"):
        engine("  price: {input: 0,15, output: 0,60}\n")


def test_a_small_amount_is_never_shown_as_zero():
    shown = [dollars(amount) for amount in (0, 0.000021, 0.0021, 0.1, 0.125, 5, 1234.567)]
    assert shown == ["$0.00", "$0.000021", "$0.0021", "$0.10", "$0.125", "$5.00", "$1,234.57"]
    assert about_dollars(1234.567) == "about $1,200"


@pytest.mark.parametrize(
    "counts",
    [
        {
            "completion_tokens": 50,
            "total_tokens": 150,
            "completion_tokens_details": {"reasoning_tokens": 40},
        },
        {"completion_tokens": 10, "total_tokens": 150},
        {"completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 40}},
        {
            "completion_tokens": 10,
            "total_tokens": 150,
            "completion_tokens_details": {"reasoning_tokens": 40},
        },
    ],
)
def test_reasoning_is_counted_once_wherever_the_server_puts_it(counts):
    usage = usage_in({"usage": {"prompt_tokens": 100} | counts})
    assert (usage.prompt, usage.completion, usage.reasoning) == (100, 50, 40)


@pytest.mark.parametrize("usage", [None, [], {"prompt_tokens": "many", "prompt_tokens_details": 3}])
def test_odd_counts_are_no_counts(usage):
    assert usage_in({"usage": usage}) == Usage()


def listed(url, model):
    return price_at(EndpointSettings(url=url), model, EngineSettings())


def test_listed_prices_follow_the_cache_the_tier_and_the_model_that_answered():
    mini, usage = listed(OPENAI, "gpt-4o-mini"), Usage(100_000, 10_000)
    assert mini.of(usage) == mini.of(usage._replace(tier="default")) == pytest.approx(0.021)
    assert mini.of(usage._replace(cached=40_000)) == pytest.approx(0.018)
    assert mini.of(usage._replace(model="gpt-4o-2024-08-06")) == pytest.approx(0.35)
    assert mini.of(usage._replace(model="a-deployment")) == pytest.approx(0.021)
    for price in (listed(OPENAI, "gpt-5-mini"), listed(GEMINI, "gemini-2.5-flash")):
        assert price.of(usage._replace(tier="flex")) == pytest.approx(price.of(usage) / 2)
        dearer = price.of(usage._replace(tier="priority"))
        assert dearer is None or dearer > price.of(usage)


def test_a_models_name_alone_gives_no_price():
    assert listed("http://localhost:8000/v1", "gpt-4o-mini") is None
    assert listed("https://gateway.example/v1", "gpt-4o-mini") is None
    assert listed(OPENAI, "no-such-model") is None


def test_the_users_own_price_comes_first():
    engine = EngineSettings(price={"input": 1, "output": 2, "cached_input": 0.5})
    own = EndpointSettings(url=OPENAI, price={"input": 10, "output": 0})
    usage = Usage(1_000_000, 1_000_000, cached=500_000, tier="flex")
    assert price_at(EndpointSettings(url=OPENAI), "gpt-4o-mini", engine).of(usage) == 2.75
    assert price_at(own, "gpt-4o-mini", engine).of(usage) == 10
