"""Select the device and the precision in which networks run."""

import copy

import torch

from .network import Network

MIN_BFLOAT16_CUDA_CAPABILITY = (8, 0)


def select_device() -> torch.device:
    """Return the fastest available device: CUDA, then MPS, then the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def select_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, and otherwise float32.

    Emulated bfloat16 is slower than float32. float16 is never used: a network without normalization layers can
    exceed its maximum of 65,504, and a ReLU can hide the overflow.
    """
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= MIN_BFLOAT16_CUDA_CAPABILITY
        return torch.bfloat16 if has_bfloat16 else torch.float32
    if device.type != "cpu":
        return torch.float32
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def copy_for_inference(network: Network, device: torch.device | None = None) -> Network:
    """Copy `network` to `device`, in the fastest dtype and memory format for that device."""
    device = device or select_device()
    return copy.deepcopy(network).to(device, select_dtype(device), memory_format=network.layout)  # type: ignore[call-overload]


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether `error` is an out-of-memory error. MPS raises it as a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
