"""The models that `bench` and `peers` train, in bf16 from random weights. Add a case here."""

import os
import random
from dataclasses import dataclass, replace
from typing import Any

IS_REHEARSAL = os.environ.get("TRAINYARD_DEVICE") != "cuda"
WARM_UP, STEPS = (1, 2) if IS_REHEARSAL else (6, 18)  # STEPS is a multiple of WARM_UP.


@dataclass(frozen=True)
class Case:
    family: str  # packed, padded, vit or dit
    batch: int
    sizes: dict[str, Any]  # Under the names of the model's options.
    length: int = 2048  # Of a row of tokens.

    def shrunk(self) -> "Case":
        tiny = {"width": 32, "depth": 1, "heads": 4, "kv_heads": 2, "mlp_width": 64}
        tiny["vocab_size"] = 300
        sizes = {name: tiny.get(name, size) for name, size in self.sizes.items()}
        return replace(self, batch=2, sizes=sizes, length=32)

    def row_lengths(self) -> list[int]:
        """Of every row of the run. Padded ones are from an eighth of the length to all of it."""
        draws = random.Random(0)
        shortest = self.length // 8 if self.family == "padded" else self.length
        return [draws.randint(shortest, self.length) for _ in range(self.batch * (WARM_UP + STEPS))]


def llama(vocab_size: int, width: int, depth: int, heads: int, **more: int) -> dict[str, Any]:
    return {"vocab_size": vocab_size, "width": width, "depth": depth, "heads": heads, **more}


SMOL_135M = llama(49152, 576, 30, 9, kv_heads=3, mlp_width=1536)
LLAMA_1B = llama(128256, 2048, 16, 32, kv_heads=8, mlp_width=8192)
REAL_SIZES = {
    "llama_135m_packed": Case("packed", 16, SMOL_135M),
    "llama_135m_padded": Case("padded", 16, SMOL_135M),
    "llama_1b_packed": Case("packed", 4, LLAMA_1B),
    "llama_1b_padded": Case("padded", 4, LLAMA_1B),
    "vit_b16": Case("vit", 256, {"patch_size": 16, "width": 768, "depth": 12, "heads": 12}),
    "dit_xl2": Case("dit", 64, {"patch_size": 2, "width": 1152, "depth": 28, "heads": 16}),
}
CASES = {name: case.shrunk() if IS_REHEARSAL else case for name, case in REAL_SIZES.items()}
