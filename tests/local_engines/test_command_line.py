"""`run` on a host with several made-up GPUs."""

from pathlib import Path

import pytest

from tests.local_engines.runs import command, exported
from tests.support.pictures import write_folder


@pytest.mark.heavy
def test_one_run_feeds_every_gpu_and_a_second_starts_nothing(fake_vllm):
    fake_vllm.set_gpus(2)
    fake_vllm.behave(seconds=0.1)
    write_folder(Path("pictures"), range(40))
    command("run", "pictures", "--concurrency", "4")
    assert fake_vllm.processes() == []
    assert {request.gpus for request in fake_vllm.requests} == {"0", "1"}
    assert [row["captions"] for row in exported("pictures")] == [
        [f"A picture of number {number}."] for number in range(40)
    ]
    command("run", "pictures")
    assert [start.model for start in fake_vllm.starts] == ["Qwen/Qwen3-VL-4B-Instruct"] * 2
