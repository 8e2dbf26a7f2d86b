"""The files of deploy/, with the tests' addresses in place of the examples."""

from pathlib import Path

from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from tests.support.daemon import last_check
from tests.support.needs import CHECKOUT


def deployed(path, replacements=None):
    text = (CHECKOUT / "deploy" / path).read_text("utf-8")
    for example, actual in (replacements or {}).items():
        assert example in text, f"{path} no longer has {example}"
        text = text.replace(example, str(actual))
    return text


def at(postgres):
    return {"postgres.example": "127.0.0.1", "port: 5432": f"port: {postgres.port}"}


def make_home(text):
    """Where the product looks when DAGSTER_HOME is unset."""
    Path("dagster_home").mkdir()
    Path("dagster_home/dagster.yaml").write_text(text, encoding="utf-8")


def finished_runs(dagster, count):
    """The runs, once `count` have ended. One that failed fails the test, with its events."""
    runs = [run for run in dagster.get_runs() if run.is_finished]
    for run in runs:
        assert run.is_success, "\n".join(map(str, dagster.all_logs(run.run_id)))
    return runs if len(runs) >= count else None


def complete_passes(name):
    """Whether the latest `complete` check of every asset of the dataset passed."""
    assets = Snapshot(Store().dataset(name)).assets()
    return all(last_check(asset, "complete", name).passed for asset in assets)
