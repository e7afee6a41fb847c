"""One pipeline may need another."""

import json

import pytest

from tests.harness import SYNTHETIC, Run, stopped_at
from tests.train.input_kinds import prepare
from tests.train.test_inputs import edit_one_byte


def stage(yard, name, needs="", weights=None, base=SYNTHETIC, more=""):
    lines = [f'extends = ["{base}"]', f'run.name = "{name}"', needs, more]
    if weights:
        lines.append(f'model.net.weights = "${{needs.{weights}}}@last"')
    return yard.write(f"p/{name}.toml", "\n".join(lines))


def two_stages(yard, need='"${here}/first.toml"', **options):
    stage(yard, "first", **options)
    return stage(yard, "second", f"needs.one = {need}", "one", **options)


@pytest.mark.parametrize("ranks", [1, 2])
def test_one_command_trains_what_two_would(yard, ranks):
    second = two_stages(yard)
    assert "no faults" in yard("check", second).stdout and not (yard.folder / "runs").exists()
    yard.fails("run", second, "--ranks", ranks, **stopped_at(7))
    assert Run(yard.folder / "runs/first").steps()[-1] == 7
    run = yard.train(second, "--ranks", ranks)
    assert "from step 7" in run.log

    yard.train(SYNTHETIC, "run.dir=a", "--ranks", ranks)
    by_hand = yard.train(SYNTHETIC, "model.net.weights=a", "--ranks", ranks)
    assert run.saved_bytes() == by_hand.saved_bytes()
    assert yard.train(second, "--ranks", ranks).log.count("is finished") == 2
    assert json.loads(yard("eval", run.folder).stdout)["val/loss"] == pytest.approx(
        run.result["val/loss"]
    )


def test_a_changed_need_makes_both_runs_new_ones(yard):
    second = two_stages(yard)
    before = yard.train(second)
    stage(yard, "first", more="optimizer.main.lr = 0.05")
    after = yard.train(second)
    assert after.folder != before.folder and after.saved_bytes() != before.saved_bytes()
    assert "is finished" not in after.log


def test_a_need_whose_input_has_changed_is_trained_again_only_by_leave(yard):
    files, path, _ = prepare(yard, "weights")
    stage(yard, "first", base='", "'.join(map(str, files)))
    second = stage(yard, "second", 'needs.one = "${here}/first.toml"', "one", base=files[0])
    before = yard.train(second).saved_bytes()
    again = yard.train(second, "--restart")
    assert again.log.count("set aside") == 1 and again.saved_bytes() == before
    edit_one_byte(path)
    assert "has changed" in yard.fails("run", second)
    again = yard.train(second, "--restart")
    assert again.log.count("set aside") == 2 and again.saved_bytes() != before


def test_a_need_that_was_made_longer_is_noticed(yard):
    second = two_stages(yard)
    yard.train(second)
    yard.train("runs/first", "run.steps=25", command="resume")
    assert "needs.one: weights" in yard.fails("run", second)


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ("set = { run.steps = 3 }", 3),
        ('set = ["run.steps=4"]', 4),
        ("inherit = true", 5),
        ("inherit = false", 20),
    ],
)
def test_a_need_takes_its_own_settings_and_the_commands_on_request(yard, keys, steps):
    yard.train(two_stages(yard, f'{{ files = ["${{here}}/first.toml"], {keys} }}'), "run.steps=5")
    assert Run(yard.folder / "runs/first").steps()[-1] == steps


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ('needs.back = "${here}/second.toml"', "", "a loop: "),
        ("optimizer.main.lrr = 1", "", "first.toml:3:"),
        ('run.dir = "r"', 'run.dir = "r"', "both runs would be in r"),
        ("", 'needs.two = "gone.toml"', "gone.toml does not exist"),
        ("", 'vars.a = "${needs.onee}"', "did you mean 'one'?"),
        ("", "optimizer.main.lrr = 1", "second.toml:4:"),
    ],
)
def test_a_fault_in_either_pipeline_is_found_before_anything_trains(yard, first, second, words):
    stage(yard, "first", first)
    file = stage(yard, "second", 'needs.one = "${here}/first.toml"', "one", more=second)
    for command in ("check", "run"):
        assert words in yard.fails(command, file)
    assert not list(yard.folder.glob("r*"))
