import pytest

from caption_assets.engines.local.causes import explain

NOISE = """\
INFO 01-01 10:00:00 [utils.py:233] non-default args: {{'trust_remote_code': False}}
(EngineCore pid=7) ERROR 01-01 10:00:09 [core.py:936]     raise ValueError(
(EngineCore pid=7) ERROR 01-01 10:00:09 [core.py:936] {error}
(APIServer pid=5) RuntimeError: Engine core initialization failed. See root cause above.
"""


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("ValueError: Free memory on device cuda:0 (3.1/24 GiB) is less", "Another program"),
        ("ValueError: No available memory for the cache blocks.", "does not fit"),
        ("ValueError: Cannot auto-fit max_model_len: not enough GPU memory", "does not fit"),
        ("ValueError: max_num_seqs (512) exceeds available Mamba cache blocks", "--max-num-seqs"),
        ("Value error, The quantization method fp8 is not supported for the current GPU.", "old"),
        ("ValueError: SomeModel does not support LoRA yet.", "Merge the adapter"),
        ("RuntimeError: Failed to find C compiler. Please specify via CC", "Install gcc"),
        ("OSError: [Errno 122] Disk quota exceeded", "HF_HOME"),
        ("OSError: You are trying to access a gated repo.", "Accept its terms"),
        ("OSError: a/b is not a local folder and is not a valid model identifier", "no such model"),
        ("OSError: We couldn't connect to the Hub to load the files", "cannot be reached"),
        ("vllm: error: unrecognized arguments: --fast", "engine.vllm"),
        ("KeyError: 'something new'", "ended with status 1"),
        # pydantic puts the cause on a line of its own.
        ("Value error, Invalid repository ID or local directory specified: 'x'.", "no such model"),
        ("Please pass the argument `trust_remote_code=True` to allow", "engine.trust_remote_code"),
    ],
)
def test_the_root_cause_is_quoted_with_its_remedy(tmp_path, error, remedy):
    earlier = "OutOfMemoryError: CUDA out of memory, in an earlier life\n"
    log = tmp_path / "server.log"
    log.write_bytes((earlier + NOISE.format(error=error)).encode())
    cause, advice = explain("vllm", log, len(earlier), 1).splitlines()
    assert error[-20:] in cause
    assert remedy in advice


def test_a_silent_kill_is_put_down_to_memory(tmp_path):
    log = tmp_path / "server.log"
    log.write_bytes(b"Loading weights: 40%\r")
    assert "lack of memory" in explain("cpu", log, 0, -9)
