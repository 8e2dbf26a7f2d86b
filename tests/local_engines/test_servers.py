"""The life of a server, with real processes and a stand-in for vLLM."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from asyncio import run
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import psutil
import pytest

from caption_assets.engines.local import servers as servers_module
from caption_assets.errors import JobError
from tests.local_engines.runs import answers, servers_for
from tests.support.needs import CHECKOUT, eventually
from tests.support.vllm import running


@pytest.fixture
def other_run(fake_vllm):
    """Starts a run in a process group of its own, as a terminal does."""
    processes = []

    def start(model="org/model", idle_seconds=600):
        code = f"from tests.local_engines.runs import hold; hold({model!r}, {idle_seconds})"
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-c", code]
        processes.append(subprocess.Popen(command, cwd=CHECKOUT, start_new_session=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def ready(process):
    assert process.stdout.readline() == b"ready\n", process.stderr.read()
    return process


def test_each_visible_gpu_gets_a_private_server_and_none_is_left(fake_vllm, monkeypatch):
    fake_vllm.set_gpus(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    servers = servers_for()
    started = run(servers.start())

    assert [server.label for server in started] == ["vllm:gpu3", "vllm:gpu1"]
    assert all(map(answers, started))
    assert [request.gpus for request in fake_vllm.requests] == ["3", "1"]
    # CASES Curator#1514: servers that start together share no compile cache.
    assert len({start.environment["VLLM_CACHE_ROOT"] for start in fake_vllm.starts}) == 2
    folders = [Path(server.socket).parent for server in started]
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700, 0o700]
    for start in fake_vllm.starts:
        assert os.getpgid(start.pid) == start.pid
        assert start.environment["VLLM_API_KEY"] not in " ".join(start.arguments)
    family = psutil.Process(fake_vllm.starts[0].supervisor).children(recursive=True)

    run(servers.close())
    assert fake_vllm.processes() == []
    assert not any(running(member.pid) for member in family)
    assert not any(folder.exists() for folder in folders)


def test_runs_that_start_together_share_a_server_until_the_last_ends(fake_vllm, other_run):
    *others, last = map(ready, [other_run() for _ in range(3)])
    for process in others:
        process.communicate()
    assert running(fake_vllm.starts[0].pid)
    last.communicate()
    assert len(fake_vllm.starts) == 1
    assert fake_vllm.processes() == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_run_after_a_killed_one_attaches(fake_vllm, other_run, how):
    owner = ready(other_run())
    os.killpg(owner.pid, how)
    owner.stdout.read(), owner.stderr.read()  # These would never end if a server held the pipes.
    owner.wait()
    told = []
    servers = servers_for(told=told)
    assert answers(*run(servers.start()))
    assert len(fake_vllm.starts) == 1
    assert "already loaded" in told[0]
    run(servers.close())
    assert fake_vllm.processes() == []


def test_a_killed_owner_leaves_nothing_after_the_idle_time(fake_vllm, other_run):
    ready(other_run(idle_seconds=0.2)).kill()
    eventually(lambda: not fake_vllm.processes())


def test_a_backfills_runs_load_the_model_once(fake_vllm):
    for idle_seconds in (600, 600, 0.2):
        servers = servers_for(linger=True, idle_seconds=idle_seconds)
        assert answers(*run(servers.start()))
        run(servers.close())
    assert len(fake_vllm.starts) == 1
    eventually(lambda: not fake_vllm.processes())


def test_a_server_comes_back_at_its_address_however_often_it_dies(fake_vllm):
    fake_vllm.behave(poison=[13])
    servers = servers_for()
    [server] = run(servers.start())
    for _ in range(4):
        with pytest.raises(aiohttp.ClientError):
            answers(server, 13)
        run(servers.wait_ready(server))
        assert answers(server)
    assert [running(start.child) for start in fake_vllm.starts] == [False] * 4 + [True]
    run(servers.close())


def test_callers_share_a_restart(fake_vllm):
    servers = servers_for()
    [server] = run(servers.start())

    async def complain():
        await asyncio.gather(*(servers.restart(server) for _ in range(5)))

    run(complain())
    assert [running(start.pid) for start in fake_vllm.starts] == [False, True]
    assert answers(server)
    run(servers.close())


def test_a_server_that_lives_but_cannot_be_reached_is_replaced(fake_vllm, monkeypatch):
    servers = servers_for()
    [server] = run(servers.start())
    monkeypatch.setattr(servers_module, "UNHEALTHY_SECONDS", 0.2)
    os.unlink(server.socket)  # As a cleaner of /tmp might.
    run(servers.wait_ready(server))
    assert answers(server)
    run(servers.close())


def test_a_server_that_cannot_come_back_is_given_up(fake_vllm):
    servers = servers_for()
    [server] = run(servers.start())
    fake_vllm.behave(failure="OSError: [Errno 28] No space left on device")
    with pytest.raises(JobError, match="Free some disk space"):
        run(servers.restart(server))
    run(servers.close())
    assert len(fake_vllm.starts) == 4
    assert fake_vllm.processes() == []


def test_a_failed_start_gives_its_cause_and_is_not_held_against_the_next_run(fake_vllm):
    fake_vllm.behave(failure="torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB")
    failed = servers_for()
    with pytest.raises(JobError, match=r"(?s)vllm:gpu0.*allocate 2 GiB.*max_model_len.*\.log"):
        run(failed.start())
    assert len(fake_vllm.starts) == 1

    fake_vllm.behave()
    servers = servers_for()
    assert answers(*run(servers.start()))
    run(failed.close())
    run(servers.close())
    assert fake_vllm.processes() == []


def test_a_start_that_hangs_runs_out_of_time(fake_vllm):
    fake_vllm.behave(loading=True)
    servers = servers_for(vllm={"startup_seconds": 0.3})
    with pytest.raises(JobError, match="startup_seconds"):
        run(servers.start())
    run(servers.close())
    assert fake_vllm.processes() == []


def test_a_start_can_be_cancelled(fake_vllm):
    fake_vllm.behave(loading=True)
    servers = servers_for()

    async def interrupt():
        starting = asyncio.create_task(servers.start())
        await asyncio.to_thread(eventually, lambda: fake_vllm.starts)
        starting.cancel()
        await servers.close()

    run(interrupt())
    assert fake_vllm.processes() == []


def test_a_killed_supervisor_takes_its_server_along_and_a_live_run_replaces_both(fake_vllm):
    servers = servers_for()
    [server] = run(servers.start())
    os.kill(fake_vllm.starts[0].supervisor, signal.SIGKILL)
    eventually(lambda: not fake_vllm.processes())
    run(servers.wait_ready(server))
    assert answers(server)
    run(servers.close())
    assert fake_vllm.processes() == []


def test_a_server_that_lost_both_its_keepers_is_cleared_by_the_next_run(fake_vllm):
    first = servers_for("org/first", linger=True)
    run(first.start())
    run(first.close())
    [orphan] = fake_vllm.starts
    supervisor = psutil.Process(orphan.supervisor)
    [watchdog] = [child for child in supervisor.children() if child.pid != orphan.pid]
    watchdog.kill()
    supervisor.kill()

    second = servers_for("org/second")
    run(second.start())
    assert not running(orphan.pid)
    assert not running(orphan.child)
    run(second.close())


def test_deleting_the_cache_stops_an_idle_server(fake_vllm):
    servers = servers_for(linger=True, idle_seconds=600)
    run(servers.start())
    run(servers.close())
    shutil.rmtree(os.environ["CAPTION_ASSETS_CACHE"], ignore_errors=True)
    eventually(lambda: not fake_vllm.processes())


def test_another_model_waits_for_a_busy_gpu_and_evicts_an_idle_server(fake_vllm):
    first = servers_for("org/first", linger=True, idle_seconds=600)
    [busy] = run(first.start())
    told = []
    second = servers_for("org/second", told=told)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(run, second.start())
        eventually(lambda: told)
        still_serving = answers(busy)
        run(first.close())
        assert answers(*starting.result())
    assert still_serving
    assert told[0].startswith(f"Waiting for vllm:gpu0: process {os.getpid()}")
    assert [running(start.child) for start in fake_vllm.starts] == [False, True]
    run(second.close())


def test_models_on_different_gpus_run_side_by_side(fake_vllm, monkeypatch):
    fake_vllm.set_gpus(2)
    both = [servers_for("org/first"), servers_for("org/second")]
    started = []
    for gpu, servers in enumerate(both):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", str(gpu))
        started += run(servers.start())
    assert all(map(answers, started))
    for servers in both:
        run(servers.close())
