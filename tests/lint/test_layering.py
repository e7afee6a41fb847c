"""The host's folders depend one way only."""

import subprocess

import pytest

from tests.harness import ROOT


@pytest.mark.parametrize(
    ("folder", "included", "passes"),
    [
        ("plan", "config", True),
        ("plan", "plan", True),
        ("config", "plan", False),
        ("store", "../cli", False),
        ("data", "plugins", False),
        ("unlisted", "system", False),
    ],
)
def test_a_folder_may_include_only_those_before_it(tmp_path, folder, included, passes):
    file = tmp_path / "core" / folder / "a.cpp"
    file.parent.mkdir(parents=True)
    file.write_text(f'#include "{included}/b.hpp"\n')
    command = [ROOT / "scripts/layering.sh", file.relative_to(tmp_path)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode == 0) == passes
    assert passes or f"core/{folder}/a.cpp:" in result.stdout
