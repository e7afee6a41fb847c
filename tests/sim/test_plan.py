"""`check --plan` against the simulator, and against the manual's tables."""

import json
import re
import shlex

import pytest

from tests.bench.plans import planned_and_counted
from tests.harness import QUICKSTART, ROOT


@pytest.mark.parametrize("job", ["Llama, all sharded", "DiT"])
def test_the_plan_is_what_the_simulator_counts(yard, job):
    (memory, sent), counted = planned_and_counted(job, yard.folder)
    assert memory == pytest.approx(counted[0], rel=0.1)
    assert sent == pytest.approx(counted[1], rel=0.02)


def documented_layouts():
    text = (ROOT / "docs/planning.md").read_text()
    for command, table in re.findall(
        r"```sh\n(trainyard check --plan [^`]*)```\n\n(\| GPUs[^#]*?)\n\n", text + "\n"
    ):
        for row in table.splitlines()[2:]:
            yield command.replace("\\\n", ""), [cell.strip(" `") for cell in row.split("|")[1:-1]]


def plan_of(yard, command, cells):
    ranks, mesh, shard, micro_batch, recompute = cells[:5]
    sizes = zip(["data", "shard", "tensor"], mesh.split(" x "), strict=True)
    words = [
        ROOT / word if word.endswith(".toml") else word
        for word in shlex.split(command)[1:]
        if word != "--set"
    ]
    words += [f"run.mesh.{axis}={size}" for axis, size in sizes]
    words += [f"run={{shard='{shard}',micro_batch_size={micro_batch}}}", "--ranks", ranks]
    model = "net" if "dit" in command else "language_model" if "janus" in command else "lm"
    words += [f"model.{model}.recompute={'true' if recompute == 'yes' else 'false'}", "--json"]
    plan = json.loads(yard(*words).stdout)
    figures = [
        plan["memory"]["total"],
        *(plan["sent"][axis] for axis in ("data", "shard", "tensor")),
    ]
    return [f"{figure / 2**30:.1f}" for figure in figures]


def test_the_manuals_layouts_are_what_it_prints(yard):
    layouts = list(documented_layouts())
    assert len(layouts) >= 12
    for command, cells in layouts:
        assert plan_of(yard, command, cells) == cells[5:], command


def test_a_model_whose_activations_are_not_counted_is_named(yard):
    result = yard("check", QUICKSTART, "--plan", "--ranks", 4, "run.shard=optimizer")
    assert "the activations of model.net are not counted" in result.stderr
    assert "4 ranks" in result.stdout and "computed, not measured" in result.stdout
