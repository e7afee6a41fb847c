"""Processes that take short turns, and are stopped in between. Each prints a line when it has done
a lap of work, and one clock outside times them all."""

import contextlib
import math
import os
import re
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from scipy import stats

from tests.bench.measure import ROOT

SPREAD, MOST_ROUNDS = 0.1, 40


class Runner:
    def __init__(self, process: subprocess.Popen[str], lap_end: str) -> None:
        self.process, self.lap_end = process, re.compile(lap_end, re.MULTILINE)
        self.seconds: list[float] = []

    def lap(self) -> float:
        assert self.process.stdout is not None
        start, text = time.perf_counter(), ""
        os.killpg(self.process.pid, signal.SIGCONT)
        for line in self.process.stdout:
            text += line
            if self.lap_end.search(text):
                os.killpg(self.process.pid, signal.SIGSTOP)
                return time.perf_counter() - start
        raise SystemExit(f"{self.process.args!r} has ended:\n{text[-3000:]}")

    def peak_bytes(self) -> int:
        """Since the end of its warm-up, which may have compiled or loaded something."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])


@contextlib.contextmanager
def warmed_up(
    command: list[str], lap_end: str = "^lap$", env: Mapping[str, str] | None = None
) -> Iterator[Runner]:
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            runner = Runner(process, lap_end)
            runner.lap()
            runner.lap()
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")
            yield runner
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def speedup(ours: Runner, theirs: Runner) -> tuple[float, float]:
    """The geometric mean over the rounds, and the relative width of its 95% confidence interval."""
    logs = [math.log(b / a) for a, b in zip(ours.seconds, theirs.seconds, strict=False)]
    half = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return math.exp(statistics.mean(logs)), math.exp(half) - math.exp(-half)


def race(ours: Runner, peers: list[Runner], others: list[Runner], rounds: int) -> Runner:
    """Goes on until the ratio to the fastest peer is certain enough, and returns that peer."""
    for done in range(1, MOST_ROUNDS + 1):
        for runner in [ours, *peers, *others][:: (-1) ** done]:
            runner.seconds.append(runner.lap())
        if done < max(rounds, 5):
            continue
        best = min(peers, key=lambda peer: speedup(ours, peer)[0])
        if speedup(ours, best)[1] < SPREAD:
            break
        peers = [peer for peer in peers if speedup(best, peer)[0] < 1 + SPREAD]
    return best
