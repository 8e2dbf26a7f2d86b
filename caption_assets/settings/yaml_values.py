"""YAML nodes to plain values, read as the setting that each stands for.

YAML's own guesses would turn the revision `0123456` into a number, and the subset `no` into False.
"""

import re
from collections.abc import Collection
from typing import Any, Literal, get_args, get_origin

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from caption_assets.settings.shapes import bare, fields_of, item_of, normalize_key
from caption_assets.settings.skipping import skip_words
from caption_assets.settings.yaml_nodes import (
    BOOLEANS,
    QUOTE_PATH,
    QUOTE_TEXT,
    NodeError,
    given_twice,
)

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {"str", "timestamp", "value", "merge"}
_PATHS = {"location", "source", "picture_root", "path", "to", "model"}
_LOWER_CASE = {"format", "dtype"}
_OTHER_NAMES = {"prompt": "prompts", "endpoint": "endpoints"}
_PLAIN_NUMBER = re.compile(r"[-+]?(?:0|[1-9][\d_]{0,99})?(?:\.\d*(?:[eE][-+]\d+)?)?")


class _InSchema:
    """Stands for any value inside a JSON schema, where `enum: [yes, no]` lists two words."""


def read_node(node: Node, annotation: Any, name: str = "") -> Any:
    kind = _InSchema if name == "json_schema" else bare(annotation)
    if isinstance(node, SequenceNode):
        inner = kind if kind is _InSchema else item_of(kind)
        items = [read_node(item, inner) for item in node.value]
        # A dash with nothing after it is no item.
        return [item for item in items if item is not None or inner in (Any, _InSchema)]
    if get_origin(kind) is list:
        if name == "skip" and str(node.tag) == f"{_TAG}str":
            return skip_words(node.value)
        item = read_node(node, item_of(kind), name)
        return None if item is None else [item]
    if isinstance(node, ScalarNode):
        return _scalar(node, kind, name)
    assert isinstance(node, MappingNode)
    if kind is str:
        raise NodeError(f'text was expected, such as "{{column:NAME}} ...". {QUOTE_TEXT}', node)
    SafeConstructor().flatten_mapping(node)  # This puts what `<<` names in its place.
    if fields := fields_of(kind):
        return _section(node, fields)
    inner = kind if kind is _InSchema else item_of(kind)
    # Only CaptionFlow's path is known by name among values that no model describes.
    return {
        key.value: read_node(value, inner, "path" if key.value == "dataset_path" else "")
        for key, value in node.value
    }


def setting_named(typed: str, names: Collection[str]) -> str:
    """Which of `names` a person meant, or else what they typed."""
    spellings = (normalize_key(typed), _OTHER_NAMES.get(normalize_key(typed)))
    alike = (name for name in names if normalize_key(name) in spellings)
    return typed if typed in names else next(alike, typed)


def _section(node: MappingNode, fields: dict[str, Any]) -> dict[str, Any]:
    keys: dict[str, Node] = {}
    values: dict[str, Any] = {}
    for key, child in node.value:
        name = setting_named(key.value, fields)
        # The same spelling twice is a merged anchor being overridden: the loader refused the rest.
        if keys.setdefault(name, key).value != key.value:
            raise given_twice(key, keys[name])
        annotation = fields.get(name, Any)
        value = read_node(child, annotation, name)
        if name == "prompts" and value is None:
            # Passing over it would caption the whole dataset with the default prompt.
            raise NodeError(f"'{key.value}' is blank. Give a prompt, or remove the line.", key)
        if name == "source" and isinstance(value, str):
            value = {"location": value}
        # A null that a setting can take unsets it in the layer below.
        blank = value is None or (value == {} and fields_of(annotation))
        if blank and name in fields and type(None) not in get_args(annotation):
            values.pop(name, None)
        else:
            values[name] = value
    return values


def _scalar(node: ScalarNode, kind: Any, name: str) -> Any:
    text, tag = node.value, str(node.tag).removeprefix(_TAG)
    if tag not in {"null", "bool", "int", "float", *_TEXT_TAGS}:
        raise NodeError("settings take no `!` tags. Put text that starts with `!` in quotes.", node)
    if tag == "null":
        return None
    if name in _PATHS and node.style == '"' and re.search("[\x00-\x1f\x85\xa0\u2028\u2029]", text):
        raise NodeError(f"the path holds a control character. {QUOTE_PATH}", node)
    if get_origin(kind) is Literal:
        return {normalize_key(str(choice)): choice for choice in get_args(kind)}.get(
            normalize_key(text), text
        )
    if kind is str or fields_of(kind) or tag in _TEXT_TAGS:
        return text.strip().lower() if name in _LOWER_CASE else text
    if tag == "bool":
        is_word = kind in (int, float) or (
            kind is _InSchema and text.lower() not in ("true", "false")
        )
        return text if is_word else BOOLEANS.get(text, text)
    # Octal and base 60 are never what was meant.
    if not _PLAIN_NUMBER.fullmatch(text) or not any(map(str.isdigit, text)):
        return text
    digits = text.replace("_", "")
    return float(digits) if "." in digits else int(digits)
