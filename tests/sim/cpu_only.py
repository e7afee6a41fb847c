"""Prints cpu_only.inc. Run it with a Python that has PyTorch's CUDA wheel."""

import torch


def listing():
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    lines = [f'"{name[6:]}",' for name in names if has(name, "CPU") and not has(name, "CUDA")]
    title = f"// Operators with a CPU kernel and no CUDA kernel in PyTorch {torch.__version__}."
    return "\n".join([title, "// Written by cpu_only.py.", *sorted(lines)])


if __name__ == "__main__":
    if torch.version.cuda is None:
        raise SystemExit("this PyTorch has no CUDA kernels; use the wheel from PyPI")
    print(listing())
