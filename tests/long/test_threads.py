"""Keeps the loader, the loggers' queues and the checkpoint writer busy; ./x sanitize runs it."""

import signal

from tests.harness import QUICKSTART, ROOT, wait_for

BUSY = [
    QUICKSTART,
    "model.net.use=mlp",
    "run={batch_size=16,micro_batch_size=4,workers=3,threads=1,log_every=1,eval_every=7}",
    "dataset.val.limit=64",
    "logger.csv.use=csv",
    "callback.ema.use=ema",
    "checkpointer.main.every=3",
    "run.dir=run",
]
SANITIZERS = {
    "ASAN_OPTIONS": "detect_leaks=0",  # LibTorch never frees what it registers.
    "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1:allow_addr2line=1:"
    f"suppressions={ROOT}/tests/long/tsan.supp",
}


def test_a_run_that_is_stopped_and_resumed(yard):
    process = yard.start("run", *BUSY, "run.steps=300", env=SANITIZERS)
    wait_for(lambda: list(yard.folder.glob("run/checkpoints/step-*")), process)
    process.send_signal(signal.SIGTERM)
    log = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM, log
    assert yard.train(*BUSY, "run.steps=300", env=SANITIZERS).column("step") == list(range(1, 301))


def test_a_run_that_fails_with_full_queues(yard):
    words = ["run.steps=300", "dataset.val.transforms.normalize.mean=[0,0]"]
    assert "`mean` has 2 values" in yard.fails("run", *BUSY, *words, status=1, env=SANITIZERS)
