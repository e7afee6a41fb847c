"""Half an hour with every thread at work."""

import os
import re
import signal
import time
from pathlib import Path

from tests.harness import QUICKSTART, ROOT, Run


def test_memory_and_descriptors_stay_flat(yard):
    words = [
        "run={steps=1e9,batch_size=32,threads=1,workers=2,log_every=200,eval_every=1000,dir='run'}"
    ]
    words += [
        "checkpointer.main.every=500",
        "callback.ema.use=ema",
        "callback.watch={use='watch',every=5000}",
    ]
    with (yard.folder / "log").open("w") as log:
        process = yard.start(
            "run", QUICKSTART, ROOT / "configs/loggers/files.toml", *words, stderr=log
        )
    samples = []
    for _ in range(180):
        time.sleep(10)
        status = Path(f"/proc/{process.pid}/status").read_text()
        facts = [int(re.findall(rf"{key}:\s+(\d+)", status)[0]) for key in ("RssAnon", "Threads")]
        samples.append([*facts, len(os.listdir(f"/proc/{process.pid}/fd"))])
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    early, late = (
        [sorted(x)[15] for x in zip(*some, strict=True)] for some in (samples[30:60], samples[-30:])
    )
    print(f"\n{Run(yard.folder / 'run').steps()[-1]} steps; kB, threads, files: {early}, {late}")
    assert late[0] < 1.05 * early[0] and late[1:] == early[1:]
