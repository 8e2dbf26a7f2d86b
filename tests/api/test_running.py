"""How a call runs: in a notebook, when interrupted, and with settings that fail."""

import json
import os
import signal
import sys
from pathlib import Path

import nbformat
import pytest

import caption_assets as ca
from caption_assets.errors import JobError
from tests.api.helpers import run, said
from tests.support.cli import finish, start
from tests.support.datasets import asked
from tests.support.endpoint import error
from tests.support.needs import CHECKOUT
from tests.support.notebooks import run_cells
from tests.support.pictures import write_folder


def test_the_example_notebook_runs_in_a_kernel(endpoint, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_folder(Path("photos/cat"), range(4))
    write_folder(Path("photos/dog"), range(4, 8))
    notebook = nbformat.read(CHECKOUT / "examples/caption-a-dataset.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    cells = [cell.replace("http://localhost:8000/v1", endpoint.url) for cell in cells]
    last = (
        "import asyncio, json; asyncio.get_running_loop(); print(json.dumps(["
        "list(captioned['caption']), [i.filename for i in photos['image']],"
        "all(captioned.features[n] == f for n, f in photos.features.items())]))"
    )

    *shown, answer = run_cells([*cells, last], monkeypatch)

    captions, files, features_kept = json.loads(answer[0].text)
    numbers = [int(Path(file).stem) for file in files]
    assert numbers != sorted(numbers) and features_kept
    assert captions == [said(number) for number in numbers]
    assert asked(endpoint) == list(range(8))
    outputs = [output for cell in shown for output in cell]
    displays = [o.data["text/plain"] for o in outputs if o.output_type == "display_data"]
    assert "pets: 8 rows: 8 captioned, 0 failed, 0 missing" in displays


UNCHANGED = """
import asyncio, gc, logging, os, signal, sys

def state():
    return (
        gc.get_threshold(), gc.get_freeze_count(), gc.isenabled(), dict(os.environ),
        [signal.getsignal(number) for number in signal.valid_signals()],
        asyncio.get_event_loop_policy(), logging.root.level, list(logging.root.handlers),
    )

async def main():
    before, during = state(), []
    import caption_assets as ca

    @ca.step(version="1")
    def look(row) -> int:
        during.append(state())
        return 1

    results = ca.caption("photos", endpoint=sys.argv[1], stages=[{"name": "long"}, look])
    assert results.to_arrow()["look"].to_pylist() == [1]
    assert during == [before] == [state()]
    assert "dagster" not in sys.modules

asyncio.run(main())
"""


def test_a_call_changes_nothing_in_its_process_and_needs_no_dagster(endpoint):
    write_folder(Path("photos"), [1])
    finish(start("-c", UNCHANGED, endpoint.url, program=[sys.executable]))
    assert not Path("dagster_home").exists()


def test_an_interrupt_keeps_what_is_finished(endpoint):
    def interrupt(request):
        if request.numbers == [5]:
            endpoint.script, endpoint.seconds = None, 0.2
            os.kill(os.getpid(), signal.SIGINT)

    endpoint.script = interrupt
    with pytest.raises(KeyboardInterrupt):
        run(write_folder(Path("photos"), range(40)), endpoint, concurrency=1)

    stopped = ca.load("set").status()
    assert stopped["captioned"] and stopped["missing"] and not stopped["workers"]
    endpoint.reset()
    endpoint.seconds = 0
    assert ca.caption("set").status()["captioned"] == 40
    assert len(asked(endpoint)) == stopped["missing"]


@pytest.mark.parametrize("reply", [lambda _: error(401), lambda _: ""])
def test_settings_that_caption_nothing_do_not_displace_those_that_did(endpoint, reply):
    run(write_folder(Path("photos"), [1]), endpoint)
    settings = Path("captions/set/dataset.yaml").read_text()
    endpoint.script = reply

    with pytest.raises(JobError):
        run("photos", endpoint, prompt="Another prompt.")
    assert Path("captions/set/dataset.yaml").read_text() == settings
    assert ca.load("set").to_arrow()["caption"].to_pylist() == [said(1)]
    assert ca.add("set", prompt="Another prompt.").status()["captioned"] == 0
