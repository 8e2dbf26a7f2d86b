"""The `json_schema:` setting, checked and compiled."""

import functools
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from caption_assets.errors import UsageError

if TYPE_CHECKING:
    from jsonschema.protocols import Validator
    from referencing import Resource
    from referencing._core import Resolver


def schema_validator(schema: Mapping[str, Any]) -> "Validator":
    """Raises UsageError for a schema that is invalid, or refers to anything outside itself."""
    try:
        return _compile(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(f"json_schema must hold only what JSON can: {error}.") from None


@functools.lru_cache(maxsize=64)
def _compile(text: str) -> "Validator":
    import jsonschema
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(text)
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    # An empty registry, unlike the default one, downloads nothing.
    registry: Registry[Any] = Registry()
    try:
        kind.check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        _follow_references(root, registry.resolver_with_root(root))
        validator = kind(schema, registry=registry)
        validator.is_valid(None)
    except jsonschema.SchemaError as error:
        place = ".".join(["json_schema", *map(str, error.absolute_path)])
        raise UsageError(f"{place} is not valid JSON Schema: {error.message[:200]}.") from None
    except Unresolvable as error:
        raise UsageError(
            f"json_schema has a $ref to '{error.ref}', which is not in it. Nothing is "
            "downloaded: put the definition under $defs, and refer to '#/$defs/NAME'."
        ) from None
    except RecursionError:
        raise UsageError("json_schema has a $ref that leads only back to itself.") from None
    return validator


def _follow_references(resource: "Resource[Any]", resolver: "Resolver[Any]") -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for inner in resource.subresources():
        _follow_references(inner, resolver.in_subresource(inner))
