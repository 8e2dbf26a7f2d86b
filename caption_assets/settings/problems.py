"""What is wrong with some settings, in words that never repeat a value: it may be a secret."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from caption_assets.settings.base import FUNCTION_NAME
from caption_assets.settings.dataset import Settings
from caption_assets.settings.shapes import bare, fields_of, item_of, normalize_key
from caption_assets.settings.stages import Sampling

Place = Sequence[str | int]

_SECRET = re.compile(
    r"(?:\w*(?:api|access|secret))?key|(?:hf|api|access|auth|bearer)?token|\w*secret|password|auth|authorization|credentials?"
)
_PASSWORD_IN_URL = re.compile(r"[\w+]+://[^/@:]*:[^/@]+@")
_USE_THE_ENVIRONMENT = (
    "Settings are saved with the dataset, so secrets go in the environment: "
    "CAPTION_ASSETS_API_KEY (or the variable that an endpoint's key_env names), HF_TOKEN, or your "
    "storage's own variables."
)
_PATTERNS = {
    FUNCTION_NAME: "should be MODULE:FUNCTION, such as my_steps:area for area() in my_steps.py",
    r"\S": "should not be blank",
    r"^[0-9a-f]{64}$": "should be a SHA-256 hash, as 64 lower-case hex digits",
    r"^\w[\w-]{0,63}$": "should be a name of up to 64 letters, digits, '_' and '-'",
}
_SECTION = "should be a section, with `name: value` lines indented under it"


def model_problems(
    error: ValidationError, model: type[BaseModel], under: Place = (), *, partial: bool = False
) -> Iterator[str]:
    for found in error.errors(include_url=False):
        if not (partial and found["type"] == "missing"):
            yield f"{_dotted([*under, *found['loc']])} {_expected(found, model)}"


def retry_problems(values: Mapping[str, Any]) -> Iterator[str]:
    """`rules.retry_sampling` is a part of a `sampling` section, and is held to the same rules."""
    for place, value in _walk(values):
        if place[-2:] == ("rules", "retry_sampling"):
            try:
                Sampling.model_validate(value)
            except ValidationError as error:
                yield from model_problems(error, Sampling, place)


def secret_problems(values: Mapping[str, Any]) -> Iterator[str]:
    for place, value in _walk(values):
        name = str(place[-1])
        if place[:-1] == ("exports",):
            continue
        if _SECRET.fullmatch(normalize_key(name)):
            yield f"{_dotted(place)} is not a setting. {_USE_THE_ENVIRONMENT}"
        elif name in ("location", "to") and _PASSWORD_IN_URL.match(str(value)):
            yield f"{_dotted(place)} seems to hold a secret. {_USE_THE_ENVIRONMENT}"


def _walk(value: Any, place: tuple[str | int, ...] = ()) -> Iterator[tuple[Place, Any]]:
    """Every setting and list item. A schema's own names are no settings."""
    if isinstance(value, Mapping | list):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield (*place, key), inner
            if key not in ("json_schema", "returns"):
                yield from _walk(inner, (*place, key))


def _dotted(place: Place) -> str:
    # A line with no space after its colon, `token:abc`, can arrive here as a name.
    parts = (
        f"[{part}]" if isinstance(part, int) else "." + re.sub(r"(?s)[:=].+", ":...", part)[:64]
        for part in place
        if part != "[key]"
    )
    return "".join(parts).lstrip(".")


def _expected(found: ErrorDetails, model: type[BaseModel]) -> str:
    kind, place = found["type"], found["loc"]
    if kind == "extra_forbidden":
        return f"is not a setting. {_instead_of(str(place[-1]), _at(model, place[:-1]))}"
    if kind == "missing":
        return "is required."
    if kind in ("model_type", "dict_type"):
        return f"{_SECTION}."
    if kind == "string_pattern_mismatch" and (said := _PATTERNS.get(found["ctx"]["pattern"])):
        return f"{said}."
    said = re.sub(r"^(?:Input|String|Value) (?=should)|, unable to .*", "", found["msg"])
    said = said.replace("Value error, ", "is wrong: ").rstrip(".")
    if kind == "literal_error":
        choices = list(map(str, get_args(bare(_at(model, place)))))
        near = difflib.get_close_matches(str(found["input"])[:64], choices, n=1)
        return f"{said}. Did you mean {near[0]}?" if near else f"{said}."
    if kind in ("int_parsing", "float_parsing"):
        return f"{said}, written as in 1000 or 0.7."
    return f"{said}."


def _at(model: type[BaseModel], place: Place) -> Any:
    annotation: Any = model
    for part in place:
        annotation = fields_of(annotation).get(str(part)) or item_of(annotation)
    return annotation


def _instead_of(name: str, section: Any) -> str:
    if name.isdecimal():
        return "Inside { }, a comma starts the next setting: write a number as in 1000 or 0.15."
    names, name = list(fields_of(section)), name[:64].lower()
    elsewhere = [path for path in _paths(Settings) if path.rpartition(".")[2] == name]
    if near := difflib.get_close_matches(name, names, n=1, cutoff=0.8 if elsewhere else 0.65):
        return f"Did you mean {near[0]}?"
    if elsewhere:
        return f"Did you mean {min(elsewhere, key=len)}, from the top of the file?"
    other = " Other fields of the request go under `extra`." if bare(section) is Sampling else ""
    return f"Choose from: {', '.join(names)}.{other}"


def _paths(annotation: Any) -> Iterator[str]:
    for name, inner in fields_of(annotation).items():
        yield name
        yield from (f"{name}.{path}" for path in _paths(inner))
        yield from (f"{name}[].{path}" for path in _paths(item_of(inner)))
