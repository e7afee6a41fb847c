"""Writes the kit's archive, for `./x gpu-kit`: pack BUILD ENVIRONMENT ARCHIVE"""

import importlib.util
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from pyarrow import parquet

ROOT = Path(__file__).resolve().parents[3]
# These plugins' libraries are large, or have to be installed, and no case needs them.
LEFT_OUT = {"parquet", "python", "mpi", "cifar", "webdataset", "table", "rows", "table_file"}
LEFT_OUT |= {"object_store"}
SOURCES = [
    "configs",
    "families",
    "pipelines",
    "pyproject.toml",
    "LICENSE",
    "tests/gpu",
    "tests/harness.py",
]
SOURCES += ["tests/bench/measure.py", "tests/bench/twins.py", "tests/parity/phileo_reference.py"]
SOURCES += ["tests/parity/twin.py"]
SOURCES += ["tests/plugins/synthetic.toml"]
PYTEST = ["_pytest", "execnet", "iniconfig", "packaging", "pluggy", "py", "pygments", "pytest"]
PYTEST += ["xdist"]
MOST_BYTES = 48 << 20


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def add_binaries(kit: Path, build: Path, environment: Path) -> None:
    """With the libraries of the environment that they need, but none of the wheel's."""
    plugins = (build / "lib/trainyard/plugins").glob("*.so")
    own = [build / "bin/trainyard", build / "lib/libtrainyard_sdk.so.1", build / "tests/probes.so"]
    own += [build / "lib/trainyard/relay", build / "tests/kernel_probes.so"]
    own += [plugin for plugin in plugins if plugin.stem not in LEFT_OUT]
    files = {kit / "build" / file.relative_to(build): file for file in own}
    needed = subprocess.check_output(["ldd", *own], text=True)
    for name, path in re.findall(r"(\S+) => (/.*) \(", needed):
        if Path(path).resolve().parent == environment / "lib":
            files[kit / "build/lib" / name] = Path(path)
    for target, source in files.items():
        copy(source, target)
    (strip,) = (environment / "bin").glob("*-gnu-strip")
    subprocess.run([strip, "--strip-unneeded", *files], check=True)
    for name in ("share/trainyard/report", "lib/trainyard/plotly.min.js.gz"):
        copy(build / name, kit / "build" / name)
    for name in ("configs", "families", "pipelines"):
        (kit / "build/share/trainyard" / name).symlink_to(f"../../../{name}")


def add_tiles_as_folders(tiles: Path) -> None:
    for number, row in enumerate(parquet.read_table(tiles / "tiles.parquet").to_pylist()):
        folder = tiles / f"folders/{number:03}"
        folder.mkdir(parents=True)
        for band in row.keys() - {"product_id"}:
            (folder / f"{band}.tif").write_bytes(row[band])
    (tiles / "tiles.parquet").unlink()


def add_pytest(folder: Path) -> None:
    for name in PYTEST:
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is None:
            raise SystemExit(f"the environment lacks {name}; delete .env and try again")
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        copy(source, folder / source.name)


def main(build: Path, environment: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        kit = Path(folder) / "gpu-kit"
        for name in SOURCES:
            copy(ROOT / name, kit / name)
        for name in ("run", "trainyard"):
            (kit / "tests/gpu/kit" / name).rename(kit / name)
        # Without it, an installed package named `tests` would be imported instead.
        (kit / "tests/__init__.py").touch()
        add_binaries(kit, build, environment)
        add_tiles_as_folders(kit / "pipelines/data/generated-tiles")
        add_pytest(kit / "python")
        commit = subprocess.getoutput("git describe --always --dirty 2>/dev/null")
        (kit / "COMMIT").write_text(f"{commit}\n")
        archive.parent.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(kit, kit.name)
    if (size := archive.stat().st_size) > MOST_BYTES:
        raise SystemExit(
            f"{archive} has {size >> 20} MiB, and should stay under {MOST_BYTES >> 20}"
        )
    print(archive)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
