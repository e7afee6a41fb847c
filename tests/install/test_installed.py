"""The package, installed and then moved."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import BRIEF, QUICKSTART, ROOT, Run, arguments
from tests.install.user import install, shell

pytestmark = pytest.mark.xdist_group("installed")
KINDS = sorted(path.stem for path in ROOT.glob("sdk/template/*.cpp"))
SHORT = " ".join(arguments(BRIEF))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    shutil.unpack_archive(install(ROOT / "x", "package").strip(), folder)
    (unpacked,) = folder.iterdir()
    refused = subprocess.run([unpacked / "install", folder], capture_output=True, text=True)
    assert refused.returncode == 2 and "holds something else" in refused.stderr
    install(unpacked / "install", folder / "first")
    shutil.rmtree(unpacked)
    return (folder / "first").rename(folder / "moved")


def result_of(output):
    return json.loads(output.splitlines()[-1])


def test_the_starter_trains_and_extends_shipped_configs(tmp_path, prefix):
    result = result_of(shell('eval "$(trainyard init mine)"', tmp_path, prefix))
    assert result["val/top1"] > 0.85 and (tmp_path / result["run"] / "report.html").exists()
    (tmp_path / "more.toml").write_text(
        'extends = ["mine/pipeline.toml", "trainyard:configs/optimizers/ema.toml"]'
    )
    result = result_of(shell(f"trainyard run more.toml {SHORT} --ranks 2", tmp_path, prefix))
    assert Run(tmp_path / result["run"]).tensors("weights-ema")


def test_every_installed_plugin_loads(tmp_path, prefix, yard):
    assert (
        shell("trainyard schema", tmp_path, prefix)
        == yard("schema", env={"TRAINYARD_PLUGIN_PATH": ""}).stdout
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_printed_commands_build_test_and_train_a_new_plugin(tmp_path, prefix, kind):
    assert len(KINDS) == 13
    commands = shell(f"trainyard new-plugin {kind} own_{kind}", tmp_path, prefix)
    if kind == "loss":
        commands = commands.replace("=clang++", "=/usr/bin/g++")
    output = shell(commands, tmp_path, prefix)
    assert ("GNU" if kind == "loss" else "Clang") in output and "100% tests passed" in output
    result = result_of(output)
    folder = tmp_path / result["run"].replace("own_store:/", "store")
    assert f"own_{kind}" in (folder / "manifest.json").read_text()
    assert result["step"] > 0 and result["train/loss"] < 2.2


def test_a_program_trains_through_the_library_with_a_model_of_the_layers(tmp_path, prefix, yard):
    shutil.copytree(Path(__file__).parent / "program", tmp_path / "p")
    shell(
        "cmake -S p -B p/b -G Ninja -DCMAKE_CXX_COMPILER=clang++; cmake --build p/b",
        tmp_path,
        prefix,
    )
    call = f"p/b/program trainyard:pipelines/quickstart.toml {' '.join(BRIEF)}"
    ours = result_of(shell(f"{call} run.dir=called", tmp_path, prefix))
    assert Run(tmp_path / ours["run"]).saved_bytes() == yard.train(QUICKSTART, *BRIEF).saved_bytes()
    assert "caught: " in shell(f"{call} model.net.use=layered", tmp_path, prefix)
    layered = result_of(shell(f"{call} model.net.use=layered plugins.paths=p/b", tmp_path, prefix))
    assert layered["step"] == 4


def test_the_tutorial_shows_the_template_that_is_built_here():
    assert (ROOT / "sdk/template/loss.cpp").read_text() in (ROOT / "docs/plugins.md").read_text()
