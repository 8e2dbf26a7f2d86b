"""Where the cpu engine runs its model: on a GPU that torch can use, or else on the CPU."""

import torch


def best_device() -> tuple[str, torch.dtype]:
    """The device, and the number format that is quick and safe on it."""
    if device := _working_cuda_device():
        return device, cuda_dtype(device)
    if torch.backends.mps.is_available():
        has_bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
        return "mps", torch.bfloat16 if has_bfloat16 else torch.float32
    return "cpu", cpu_dtype()


def moved(network: torch.nn.Module, device: str) -> torch.nn.Module:
    """The network on the device, or on the CPU if it does not fit there."""
    try:
        return network.to(device)
    except torch.OutOfMemoryError:
        print(f"The model does not fit on {device}.")
    network = network.to("cpu", cpu_dtype())
    torch.cuda.empty_cache()
    return network


def _working_cuda_device() -> str | None:
    """torch also lists cards that it has no kernels for, so each is given a small sum to do."""
    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        device = f"cuda:{number}"
        try:
            torch.ones(2, device=device).sum().item()
        except RuntimeError as error:
            print(f"This build of torch cannot use {device}: {error}")
        else:
            return device
    return None


def cuda_dtype(device: str) -> torch.dtype:
    # Older cards have only float16, in which models trained in bfloat16 can overflow.
    has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def cpu_dtype() -> torch.dtype:
    # Where a CPU has to emulate bfloat16, it is far slower than float32.
    abilities = torch.cpu.get_capabilities()
    native = any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return torch.bfloat16 if native else torch.float32
