"""A run owns its folder."""

import shutil

import pytest

from tests.harness import SYNTHETIC, Run, stopped_at, wait_for

RUN = [SYNTHETIC, "run.dir=r", "checkpointer.main={every=5,keep=9}"]


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def paused(yard, *words):
    process = yard.start("run", *words, env={"PROBE_FAULT": "pause@4"})
    wait_for((yard.folder / "paused").exists, process)
    return process


@pytest.mark.parametrize("fate", ["removed", "replaced", "moved"])
def test_a_run_that_loses_its_folder_stops_and_writes_nothing(yard, fate):
    process = paused(yard, *RUN, "run.log_every=100", "logger.table.use=csv")
    folder = yard.folder / "r"
    folder.rename(yard.folder / "moved") if fate == "moved" else shutil.rmtree(folder)
    if fate == "replaced":
        yard.train(*RUN, "run.seed=1")
    before = contents(folder)
    (yard.folder / "paused").unlink()
    text = process.communicate(timeout=120)[1]
    assert "was removed, moved or replaced" in text and process.returncode == 1
    assert contents(folder) == before and folder.exists() == (fate == "replaced")
    if fate == "moved":
        assert yard.train("moved", command="resume").result["step"] == 20


def test_a_checkpoint_of_another_experiment_is_set_aside(yard):
    unbroken = yard.train(*RUN, "run.dir=unbroken")
    other = yard.train(*RUN, "run.dir=other", "optimizer.main.lr=0.2")
    yard.fails("run", *RUN, **stopped_at(5))
    shutil.copytree(other.checkpoint(10), yard.folder / "r/checkpoints/step-00000010")
    assert "another" in yard.fails("eval", "r@10", status=1)
    run = yard.train(*RUN)
    assert "foreign-step-00000010" in run.log and "from step 5" in run.log
    assert run.saved_bytes() == unbroken.saved_bytes()


def test_restart_keeps_every_earlier_run(yard):
    first = contents(yard.train(*RUN).folder)
    assert "add --restart" in yard.fails("run", *RUN, "run.seed=1")
    assert "set aside as r-old-1" in yard.train(*RUN, "run.seed=1", "--restart").log
    text = yard.fails("run", *RUN, "--restart", "--ranks", 2, **stopped_at(3))
    assert "set aside as r-old-2" in text and "go on with: trainyard resume r" in text
    assert contents(yard.folder / "r-old-1") == first
    assert Run(yard.folder / "r-old-2").steps()[-1] == 20
    assert "from step 3" in yard.train("r", command="resume").log


def test_restart_moves_nothing_that_is_in_use(yard):
    process = paused(yard, *RUN)
    assert "locked by another run" in yard.fails("run", *RUN, "--restart", status=1)
    (yard.folder / "paused").unlink()
    assert process.wait(120) == 0
    (yard.folder / "link").symlink_to("r")
    for source in ("r", "r@5", "link@last", "link/checkpoints/step-00000005/model.safetensors"):
        text = yard.fails("run", *RUN, f"model.net.weights={source}", "--restart")
        assert f"since it holds {source};" in text
    yard.write("mine/notes.txt", "Not a run.")
    yard.train(*RUN, "run.dir=mine", "--restart")
    assert (yard.folder / "mine/notes.txt").exists() and not list(yard.folder.glob("*-old-*"))


def test_a_stopped_resume_from_an_older_step_names_the_command_that_goes_on(yard):
    yard.train(*RUN)
    assert "go on with: trainyard resume r-from-5" in yard.fails("resume", "r@5", **stopped_at(7))
    assert "from step 7" in yard.train("r-from-5", command="resume").log


def test_a_start_that_failed_leaves_no_folder_to_be_confused_by(yard):
    yard.write("notes.txt", "These are no weights.")
    yard.fails("run", *RUN, "model.net.weights=notes.txt", status=1)
    assert not (yard.folder / "r").exists()
    (yard.folder / "runs/empty").mkdir(parents=True)
    assert "did you mean 'runs/empty'" not in yard.fails("eval", "runs/empty")
