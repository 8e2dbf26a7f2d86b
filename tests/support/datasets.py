"""Datasets made through the Python API, without the seconds that Dagster costs."""

import os
import re
import shutil
from pathlib import Path

from caption_assets import api
from caption_assets.pipeline.options import Options
from caption_assets.settings.layers import overlay
from caption_assets.store.accounting import account
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import entries
from caption_assets.store.tally import add_up


def added(source, endpoint, name="set", store=None, **settings):
    """Add or update a dataset. `settings` are shaped like dataset.yaml."""
    flags = overlay({"model": endpoint.model, "engine": {"endpoints": [endpoint.url]}}, settings)
    return api.add(source, name=name, store=store, progress=False, **flags).snapshot


def captioned(source, endpoint, name="set", store=None, *, options=None, **settings):
    snapshot = added(source, endpoint, name, store, **settings)
    caption_missing(snapshot, **(options or {}))
    return Snapshot(snapshot.dataset)


def caption_missing(snapshot, **options):
    """Run the pipeline to its end, and return its events."""
    return list(api.caption_missing(snapshot, Options("test", **options)))


def tally(snapshot):
    return add_up(account(snapshot).values())


def captions_by_key(snapshot):
    return {entry.record.key: entry.captions for entry in entries(snapshot) if entry.captions}


def captioned_numbers(snapshot):
    """The painted number of each captioned row, in source order, once each caption is seen to
    name its own row's number."""
    numbers = []
    for entry in entries(snapshot):
        if entry.captions:
            number = entry.metadata.get("number")
            if number is None:
                number = int(re.findall(r"\d+", entry.record.key)[-1])
            assert entry.captions[0] == f"A picture of number {number}.", entry.record.key
            numbers.append(int(number))
    return numbers


def asked(endpoint):
    """The numbers that the endpoint has been sent since this was last called, sorted."""
    numbers = sorted(number for request in endpoint.requests for number in request.numbers)
    endpoint.reset()
    return numbers


def result_files(name="set"):
    return sorted(Path("captions", name, "results").rglob("*.parquet"))


def delete_caches():
    shutil.rmtree(os.environ["CAPTION_ASSETS_CACHE"], ignore_errors=True)
