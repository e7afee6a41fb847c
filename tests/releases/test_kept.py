"""What each release offered still works."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness import BRIEF, BUILD, ROOT, is_overlay
from tests.releases.keys import keys

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/tiny.toml"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_its_run_is_found_and_goes_on(yard, release):
    (folder,) = shutil.copytree(release / "runs", yard.folder / "runs").iterdir()
    assert "is finished" in yard.train(release / "tiny.toml").log
    run = yard.train(folder, "run.steps=8", command="resume")
    lines = (release / "resumed.jsonl").read_text().splitlines()
    for ours, theirs in zip(run.records(), map(json.loads, lines), strict=True):
        for key in (key for key in theirs if not key.startswith("time/")):
            assert ours[key] == pytest.approx(theirs[key], abs=1e-5), key
    yard("export", folder, "ema.safetensors", "--weights", "ema")


def test_its_keys_remain_and_its_experiments_keep_their_folders(release):
    """A default is part of an experiment's hash, so a new or changed one would orphan runs."""
    then, now = json.loads((release / "keys.json").read_text()), keys()
    assert len(then) > 400
    assert {key: now[key].get("default") for key in then if key in now} == then
    tables = {key.rpartition(".")[0] for key in then}
    for key, option in now.items():
        is_hashed = not key.startswith(("logger", "checkpointer", "communicator"))
        if is_hashed and key not in then and key.rpartition(".")[0] in tables:
            assert "default" not in option or option.get("incidental") or option.get("since"), key


def test_plugins_of_its_headers_pass_the_kit_and_train(yard, release):
    plugin = BUILD / "tests/releases" / release.name / "released.so"
    assert yard("test-plugin", plugin).stdout.count("ok  ") >= 12
    for pipeline in release.glob("sdk/template/*.toml"):
        assert yard.train(pipeline, *BRIEF, f"plugins.paths={plugin}").result["step"] == 4


def test_its_pipelines_have_no_faults(yard, release):
    shutil.copytree(ROOT / "pipelines/data", yard.folder / "pipelines/data")
    shutil.copytree(release, yard.folder, dirs_exist_ok=True)
    for file in yard.folder.glob("pipelines/**/*.toml"):
        assert (
            is_overlay(file)
            or "no faults" in yard("check", file, env={"HF_HUB_OFFLINE": "1"}).stdout
        )
    assert (
        yard.train("pipelines/quickstart.toml", "configs/optimizers/ema.toml").result["val/top1"]
        > 0.7
    )
