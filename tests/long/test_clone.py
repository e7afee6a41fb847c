"""From a clone to an installation that outlives it."""

import json
import shutil

from tests.harness import ROOT
from tests.install.user import install, shell


def test_a_clone_runs_and_installs(tmp_path):
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    install("git", "clone", "-q", f"file://{ROOT}", clone)
    first = json.loads(install("./x", "run", "pipelines/quickstart.toml", cwd=clone))
    assert not (clone / "build/lib/trainyard/plugins/llama.so").exists()
    install("./x", "install", prefix, cwd=clone)
    shutil.rmtree(clone)
    again = json.loads(shell("trainyard run trainyard:pipelines/quickstart.toml", tmp_path, prefix))
    assert first["val/top1"] == again["val/top1"] > 0.85
