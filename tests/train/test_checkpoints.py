"""A checkpoint is whole or absent, and the last good one survives every fault."""

import gzip
import json
import shlex
import shutil

import pytest
from safetensors.numpy import load_file

from tests.harness import BRIEF, EMBEDDED, QUICKSTART, SYNTHETIC, Run, wait_for

IN_R = [SYNTHETIC, "run.dir=r"]


@pytest.fixture
def stopped(yard):
    """A run with checkpoints at steps 5, 10 and 12."""
    yard.fails("run", *IN_R, env={"PROBE_FAULT": "term@12"}, status=143)
    return Run(yard.folder / "r")


def flip_a_bit(path, at=-20):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_cadences_keep_and_best(yard):
    run = yard.train(SYNTHETIC, 'checkpointer.main={every=[7,"2 epochs"],keep=9}', "run.dir=a")
    assert run.steps() == [7, 10, 14, 20]
    run = yard.train(SYNTHETIC, 'checkpointer.main={every="1e-9 min",keep=99}', "run.dir=b")
    assert run.steps() == list(range(1, 21))
    run = yard.train(SYNTHETIC, 'checkpointer.main={keep=2,best={metric="step",mode="min"}}')
    assert run.steps() == [1, 15, 20]
    assert yard.train(SYNTHETIC, "--unset", "checkpointer", "run.dir=c").steps() == [10, 15, 20]


@pytest.mark.parametrize("key", ["train/bins/0", "probe/distance"])
def test_best_and_early_stop_take_a_metrics_details_and_a_callbacks_entries(yard, key):
    bins = "{use='binned_mse',in={prediction='net.y',target='batch.y',level='batch.label'}}"
    words = [SYNTHETIC, f"metric.bins={bins}", "callback.watched.use=distance"]
    words += [f"callback.stop={{use='early_stop',metric='{key}',mode='min',patience=2}}"]
    run = yard.train(*words, f"checkpointer.main={{keep=1,best={{metric='{key}',mode='min'}}}}")
    best = min((record for record in run.records() if key in record), key=lambda r: r[key])
    assert run.steps() == [best["step"], best["step"] + 2] and "warning" not in run.log


def test_a_watched_key_that_is_never_logged_is_named(yard):
    best = "checkpointer.main.best={metric='probe/distanse',mode='min'}"
    log = yard.train(SYNTHETIC, "callback.watched.use=distance", best).log
    assert "has not been logged so far; did you mean 'probe/distance'?" in log


def test_a_background_save_holds_its_own_step(yard):
    every_step = yard.train(QUICKSTART, *BRIEF, "checkpointer.main={every=1,keep=9}", "run.dir=a")
    ended = yard.train(QUICKSTART, *BRIEF, "run.steps=2", "optimizer.main.schedule.length=4")
    for name, data in ended.saved_bytes().items():
        assert (every_step.checkpoint(2) / name).read_bytes() == data


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: flip_a_bit(c / "model.safetensors"), "model.safetensors does not match"),
        (lambda c: (c / "optimizer.safetensors").write_bytes(b"x" * 9), "has 9 bytes instead of"),
        (lambda c: (c / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda c: flip_a_bit(c / "manifest.json", 43), "manifest.json"),
        (lambda c: (c / "manifest.json").write_text("{"), "manifest.json is not JSON"),
    ],
)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(yard, stopped, damage, message):
    damage(stopped.checkpoint(12))
    with (stopped.folder / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 13, "tor')
    assert "damaged" in yard.fails("eval", "r@12", status=1)
    run = yard.train(*IN_R)
    assert message in run.log and "from step 10" in run.log
    assert (run.folder / "checkpoints/damaged-step-00000012").is_dir()
    unbroken = yard.train(SYNTHETIC)
    assert (run.saved_bytes(), run.figures()) == (unbroken.saved_bytes(), unbroken.figures())


@pytest.mark.parametrize(
    ("name", "newer"), [("checkpoints/step-00000012/manifest.json", 3), ("manifest.json", 2)]
)
def test_a_newer_format_is_refused_and_left_alone(yard, stopped, name, newer):
    manifest = stopped.folder / name
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": newer}))
    assert f"format version {newer}, newer than" in yard.fails("run", *IN_R, status=1)
    assert stopped.steps() == [5, 10, 12] and len(stopped.records()) == 12


def test_a_kill_while_a_checkpoint_is_replaced_loses_nothing(yard, stopped):
    stopped.checkpoint(12).rename(stopped.folder / "checkpoints/.replaced-step-00000012")
    assert "from step 12" in yard.train(*IN_R).log


def mounted(script):
    """A prefix that runs `script`, in which "$@" is the command, among mounts of its own."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]


def test_a_full_disk_ends_the_run_and_spares_the_last_checkpoint(yard):
    command = [QUICKSTART, *BRIEF, "checkpointer.main={every=1,keep=1}", "run.dir=disk/r"]
    script = (
        'mkdir disk; mount -t tmpfs -o size=4m none disk; "$@" || s=$?; cp -r disk/r .; exit $s'
    )
    text = yard.fails("run", *command, prefix=mounted(script), status=1)
    assert "saving step 2 failed" in text and "No space left on device" in text
    assert [path.name for path in (yard.folder / "r/checkpoints").iterdir()] == ["step-00000001"]
    resumed = yard.train("r", command="resume")
    assert resumed.saved_bytes() == yard.train(QUICKSTART, *BRIEF).saved_bytes()


def test_a_read_only_folder_is_named_and_can_still_be_evaluated(yard, stopped):
    folder = shlex.quote(str(stopped.folder))
    prefix = mounted(f'mount --bind -o ro {folder} {folder}; exec "$@"')
    assert "r/lock: Read-only file system" in yard.fails("run", *IN_R, prefix=prefix, status=1)
    text = yard.fails("run", SYNTHETIC, "run.dir=r/new", prefix=prefix, status=1)
    assert "cannot create the folder r/new: Read-only file system" in text
    assert json.loads(yard("eval", "r", prefix=prefix).stdout)["step"] == 12


def test_a_second_run_is_kept_out(yard):
    first = yard.start("run", *IN_R, env={"PROBE_FAULT": "stall@7"})
    try:
        wait_for(Run(yard.folder / "r").steps, first)
        assert f"locked by another run (process {first.pid})" in yard.fails("run", *IN_R, status=1)
    finally:
        first.kill()
        first.communicate()
    assert yard.train(*IN_R).result["step"] == 20


def test_a_folder_with_other_peoples_files_is_not_overwritten(yard):
    mine = yard.write("r/pipeline.toml", "# mine")
    assert "would overwrite its pipeline.toml" in yard.fails("run", *IN_R)
    assert mine.read_text() == "# mine"


def test_changed_data_is_refused_and_moved_data_is_not(yard):
    data = shutil.copytree(EMBEDDED, yard.folder / "data")
    run = yard.train(QUICKSTART, *BRIEF, "vars.data=data")
    moved = (data / "t10k-images-idx3-ubyte.gz").rename(yard.folder / "moved.gz")
    assert (
        yard.train(
            run.folder, "dataset.val.images=moved.gz", "run.steps=5", command="resume"
        ).steps()[-1]
        == 5
    )

    moved.write_bytes(gzip.decompress(moved.read_bytes()))
    flip_a_bit(moved)
    text = yard.fails("resume", run.folder, "run.steps=6")
    assert "the data has changed" in text and "dataset.val" in text and "dataset.train" not in text
    assert run.steps()[-1] == 5
    yard.train(run.folder, "run.steps=6", "--allow-changed-data", command="resume")
    assert run.steps()[-1] == 6


def test_only_saves_what_trains_and_reloads_the_rest(yard):
    base = yard.train(SYNTHETIC, "run.dir=base")
    tuned = [
        SYNTHETIC,
        'model.net={weights="base@last",freeze=["first","twice","inner","side","outer","idle"]}',
        "checkpointer.main.only=net.head",
    ]
    unbroken = yard.train(*tuned, "run.dir=unbroken")
    assert unbroken.tensors().keys() == {"net.head.weight", "net.head.bias"}
    yard.fails("run", *tuned, env={"PROBE_FAULT": "term@7"}, status=143)
    assert yard.train(*tuned).saved_bytes() == unbroken.saved_bytes()

    yard("export", "unbroken", "all.safetensors")
    exported = load_file(yard.folder / "all.safetensors")
    for name, tensor in (base.tensors() | unbroken.tensors()).items():
        assert (exported[name] == tensor).all()

    yard.train("base", "run.steps=21", command="resume")
    assert "model.net: weights (base@last) has changed" in yard("eval", "unbroken").stderr
