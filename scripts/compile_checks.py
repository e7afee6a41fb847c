"""Slow checks of C++ files, which pass over a file that has passed before in any checkout.

compile_checks.py tidy FILE...     runs clang-tidy
compile_checks.py headers FOLDER   compiles what depends on LibTorch's version against these headers
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ["TRAINYARD_CHECK_CACHE"]) / "passed"
JOBS = int(os.environ.get("TRAINYARD_JOBS", len(os.sched_getaffinity(0))))
TIDY = ["clang-tidy", "-p", "build", "--load", "build/tests/lint/own_code.so", "--quiet"]
# Code that names the version, or uses a part of LibTorch that changes between versions.
VERSIONED = r"#if.*TORCH_VERSION|at::accelerator|_flash_attention_forward|addmm_out|BackendMeta"
VERSIONED += r"|_grouped_mm|at::mm_out|graph_task"


@functools.cache
def project_files() -> list[str]:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    names = subprocess.check_output(listing, text=True).split("\0")
    return [name for name in names if Path(name).is_file()]


@functools.cache
def included_by(file: str) -> set[str]:
    """Each of the project's files whose path ends as one of its includes does."""
    names = re.findall(r'^#include [<"](?:\.\./)*([^>"]+)', Path(file).read_text(), re.M)
    endings = tuple(f"/{name}" for name in names)
    return {other for other in project_files() if other.endswith(endings)}


def inputs_of(file: str) -> list[str]:
    """More than it reads, but never less. The host's precompiled header holds the SDK's."""
    found, waiting = set[str](), {file, "sdk/include/trainyard/trainyard.hpp"}
    while waiting:
        found |= waiting
        waiting = set[str]().union(*map(included_by, waiting)) - found
    return sorted(found)


@functools.cache
def compile_commands() -> dict[str, str]:
    entries = json.loads(Path("build/compile_commands.json").read_text())
    return {os.path.relpath(entry["file"]): entry["command"] for entry in entries}


def key_of(file: str, command: list[str], settings: list[str]) -> str:
    packages = sorted(path.name for path in Path(".env/conda-meta").glob("*.json"))
    tools = [name for name in packages if name.startswith(("clang", "lib", "gcc"))]
    words = [*command, compile_commands().get(file, ""), *tools]
    digest = hashlib.sha256(" ".join(words).replace(str(ROOT), "").encode())
    for name in [*settings, "cmake/Toolchain.cmake", *inputs_of(file)]:
        digest.update(f"\0{name}\0".encode() + Path(name).read_bytes())
    return digest.hexdigest()


def passes(command: list[str], key: str) -> bool:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
        return False
    (PASSED / key).touch()
    return True


def check(title: str, commands: dict[str, list[str]], settings: list[str]) -> bool:
    """`settings` are the files besides a source's own that decide the result."""
    PASSED.mkdir(parents=True, exist_ok=True)
    keys = {file: key_of(file, command, settings) for file, command in commands.items()}
    due = [file for file in commands if not (PASSED / keys[file]).exists()]
    print(f"{title}: {len(due)} files to check, and {len(keys) - len(due)} unchanged", flush=True)
    with ThreadPoolExecutor(JOBS) as pool:
        return all(list(pool.map(lambda file: passes(commands[file], keys[file]), due)))


def cuda_headers() -> str:
    cache = Path("build/CMakeCache.txt").read_text()
    return cache.partition("\nCUDA_RUNTIME_INCLUDE:PATH=")[2].partition("\n")[0]


def against(headers: str, file: str) -> list[str]:
    """Its compiler's command, with these headers first and without the precompiled one."""
    command = re.sub(r" -Xclang -include\S* -Xclang \S+| -o \S+", "", compile_commands()[file])
    compiler, *flags = shlex.split(command)
    folders = [f"-I{headers}", f"-I{headers}/torch/csrc/api/include"]
    if file.endswith("cuda_graph.cpp"):  # GPU users get its other half.
        flags += ["-DTRAINYARD_CUDA_LIBTORCH", f"-I{cuda_headers()}"]
    return [compiler, *folders, *flags, "-include", "ATen/ATen.h", "-fsyntax-only", "-w"]


def main(kind: str, *arguments: str) -> bool:
    os.chdir(ROOT)
    if kind == "tidy":
        commands = {file: [*TIDY, file] for file in arguments}
        return check("clang-tidy", commands, [".clang-tidy", "tests/lint/own_code.cpp"])
    sources = [file for file in compile_commands() if file.startswith(("core", "plugins", "sdk"))]
    files = [file for file in sources if re.search(VERSIONED, Path(file).read_text())]
    return check(Path(arguments[0]).name, {file: against(arguments[0], file) for file in files}, [])


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
