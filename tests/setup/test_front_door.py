"""How ./x gets its package manager."""

import functools
import http.server
import shutil
import subprocess
import threading

import pytest

from tests.harness import ROOT


@pytest.fixture
def checkout(tmp_path):
    for name in ("x", "environment.yml"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    # Every program that the script needs, and no package manager.
    (tmp_path / "bin").mkdir()
    for name in (
        "bash",
        "dirname",
        "sha256sum",
        "grep",
        "uname",
        "mkdir",
        "curl",
        "rm",
        "mv",
        "chmod",
    ):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def x(checkout, *words, **env):
    environment = {"PATH": str(checkout / "bin"), **env}
    return subprocess.run([checkout / "x", *words], env=environment, capture_output=True, text=True)


def test_a_download_with_another_checksum_is_never_run(checkout):
    (checkout / "fake").write_text(f"#!/bin/sh\n: > {checkout}/ran\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=checkout)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/fake"
        result = x(checkout, "build", TRAINYARD_MICROMAMBA_URL=url)
        server.shutdown()
    assert result.returncode == 2 and "checksum" in result.stderr
    assert not (checkout / "ran").exists() and not list(checkout.glob(".tools/micromamba*"))


@pytest.mark.parametrize("tool", ["micromamba", "mamba", "conda"])
def test_a_package_manager_on_the_path_installs_once_and_nothing_for_tests(checkout, tool):
    program = checkout / "bin" / tool
    program.write_text(f'#!/bin/sh\necho "$@" >> {checkout}/calls\nmkdir -p {checkout}/.env\n')
    program.chmod(0o755)
    for _ in range(2):
        assert (
            x(checkout, "exec", "bash", "-c", "echo $CONDA_PREFIX").stdout == f"{checkout}/.env\n"
        )
    expected = f"env create -q -y -p {checkout}/.env -f {checkout}/.tools/environment.yml\n"
    assert (checkout / "calls").read_text() == expected
    assert (checkout / ".tools/environment.yml").read_text() == (
        ROOT / "environment.yml"
    ).read_text()


def test_a_driver_picks_cuda_and_the_choice_stays_where_there_is_none(checkout):
    for name, body in (("micromamba", f"mkdir {checkout}/.env"), ("nvidia-smi", "echo GPU 0")):
        (checkout / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (checkout / "bin" / name).chmod(0o755)
    assert x(checkout, "exec", "bash", "-c", ":").returncode == 0
    packages = (checkout / ".tools/environment.yml").read_text()
    assert "cuda*" in packages and "- nccl" in packages and "cpu" not in packages
    (checkout / "bin" / "nvidia-smi").unlink()
    assert x(checkout, "exec", "bash", "-c", ":").stderr == ""
    refused = x(checkout, "build", TRAINYARD_TORCH="cpu")
    assert refused.returncode == 2 and "remove .env" in refused.stderr
