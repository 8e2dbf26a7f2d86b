from tests.support.vllm import fake_vllm

__all__ = ["fake_vllm"]
