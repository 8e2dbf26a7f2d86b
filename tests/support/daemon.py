"""A real Dagster UI and daemon, as `caption-assets ui` or `dagster dev` starts them."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import psutil

from caption_assets.orchestration.mirror import partitions_def
from caption_assets.orchestration.webserver import Webserver, WebserverError
from tests.support.cli import PROGRAM, start, status
from tests.support.needs import eventually, free_port

_COLOURS = {"MATERIALIZED": "green", "FAILED": "red", "IN_PROGRESS": "running"}


@contextmanager
def running_ui(*words, program=PROGRAM, port=None, **options):
    """Yields a Webserver, once the code location has loaded. The output goes to ui.log."""
    port = port or free_port()
    with Path("ui.log").open("a") as log:
        words = (*(words or ["ui"]), "--port", port)
        process = start(*words, program=program, stdout=log, start_new_session=True, **options)
    webserver = Webserver(f"http://127.0.0.1:{port}")

    def loaded():
        assert process.poll() is None, Path("ui.log").read_text()
        with suppress(WebserverError):
            query = "{ repositoriesOrError { ... on RepositoryConnection { nodes { name } } } }"
            return webserver.ask(query)["repositoriesOrError"].get("nodes")

    try:
        eventually(loaded, seconds=240, every=0.5)
        yield webserver
    except BaseException:
        print(Path("ui.log").read_text()[-5000:])
        raise
    finally:
        _stop(process)


def _stop(process):
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        for child in psutil.wait_procs(family, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.wait()


def open_home():
    return dg.DagsterInstance.from_config(
        os.path.abspath(os.getenv("DAGSTER_HOME", "dagster_home"))
    )


def colours(name="set"):
    """Each partition's colour in the Dagster home, in source order. None is missing."""
    found = []
    with open_home() as instance:
        for partition in status(name, "--partitions")["partitions"]:
            key, text = dg.AssetKey(partition["asset"].split("/")), partition["partition"]
            states = instance.get_status_by_partition(key, [text], partitions_def(*key.path))
            state = (states or {}).get(text)
            found.append(state and _COLOURS[state.value])
    return found


def last_check(asset, check, name="set"):
    with open_home() as instance:
        key = dg.AssetCheckKey(dg.AssetKey([name, asset]), check)
        record = instance.get_latest_asset_check_evaluation_record(key)
        return record and record.evaluation


def runs():
    """Oldest first."""
    with open_home() as instance:
        return list(instance.get_runs(ascending=True))
