"""What makes PyTorch as fast as it can be on this processor, and the rate of its matrix products.
Run as a program, it multiplies with the library that its argument names."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from tests.bench.measure import BINARY, DEVICE

SIDE, PRODUCTS = 1024, 20
LAP_OPERATIONS = 2 * SIDE**3 * PRODUCTS
# MKL asks these two functions who made the processor, and gives slower kernels to all but Intel's.
AS_INTEL = """
static int yes(void) { return 1; }
void* mkl_serv_get_cpu_true(void) { return yes; }
int mkl_serv_cpuiszen(void) { return 0; }
"""
# Freed memory is kept, in huge pages, so that a step faults in no new ones.
ALLOCATOR = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0xffffffffff:glibc.malloc.hugetlb=1"
)
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",  # Trainyard's kernels and torch.compile follow it too.
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # torch.compile would reuse the loops that it wrote for wider vectors, and compute nonsense.
    "TORCHINDUCTOR_CACHE_DIR": str(BINARY.parents[1] / "inductor-avx2"),
}


@functools.cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.cache
def for_peers() -> dict[str, str]:
    """Their environment."""
    # Conda keeps SLEEF apart from LibTorch. Without it, torch.compile silently writes scalar code.
    preloaded = [str(file) for file in Path(sys.prefix, "lib").glob("libsleef.so")]
    if "GenuineIntel" not in Path("/proc/cpuinfo").read_text():
        preloaded.append(f"{scratch().name}/as_intel.so")
        command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", preloaded[-1]]
        subprocess.run(command, input=AS_INTEL, text=True, check=True)
    return {"LD_PRELOAD": " ".join(preloaded), "GLIBC_TUNABLES": ALLOCATOR}


def multiply(library: str) -> None:
    a = torch.randn(SIDE, SIDE, device=DEVICE)
    a, b = (a.to_mkldnn(), a.to_mkldnn()) if library == "oneDNN" else (a, a.clone())
    while True:
        for _ in range(PRODUCTS):
            c = torch.nn.functional.linear(a, b)
        if DEVICE != "cpu":
            c[0, 0].item()
        print("lap", flush=True)


if __name__ == "__main__":
    multiply(sys.argv[1])
