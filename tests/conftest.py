"""Every test runs in a folder, a cache and a Dagster home of its own, with telemetry off."""

import os
import signal

import pytest
from hypothesis import settings

from tests.support.endpoint import StandIn
from tests.support.needs import SHARED, need

# Set before any library reads them at import.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    DG_CLI_CONFIG=os.path.join(os.path.dirname(__file__), "support", "dg_cli.toml"),
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
)

# A shell starts background jobs with SIGINT ignored, which the processes under test would inherit.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def quick_dagster_homes():
    from tests.support import dagster_homes  # Not before telemetry is off.

    dagster_homes.read_migrations_once()
    dagster_homes.reuse_engines()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPTION_ASSETS_CACHE", str(tmp_path / ".cache"))
    for name in ("CAPTION_ASSETS_STORE", "DAGSTER_HOME", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shared_data():
    need(SHARED.is_dir(), f"the sample files are not at {SHARED}")
    return SHARED


@pytest.fixture
def endpoint():
    with StandIn() as stand_in:
        yield stand_in
