"""Whatever Dagster does not promise to keep is used in internals.py alone."""

import re

import dagster as dg
from dagster._annotations import is_public

from tests.support.needs import CHECKOUT


def private_uses(source):
    called = set(re.findall(r"\binstance\.(\w+)\(", source)) & set(dir(dg.DagsterInstance))
    methods = [name for name in called if not is_public(getattr(dg.DagsterInstance, name))]
    return {*methods, *re.findall(r"\b(?:dagster|dg)\._\w+", source)}


def test_only_internals_uses_what_is_not_public():
    files = (CHECKOUT / "caption_assets").rglob("*.py")
    uses = {file.name: found for file in files if (found := private_uses(file.read_text("utf-8")))}
    assert {"dagster._core", "add_run"} <= uses.pop("internals.py")
    assert uses == {}
