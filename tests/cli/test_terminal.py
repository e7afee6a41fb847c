"""What a terminal shows, and that neither it nor its absence can hurt a run."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import termios
import time

import pytest

from tests.harness import QUICKSTART, SYNTHETIC, Run, wait_for
from tests.parity.steps import overlay
from tests.train.input_kinds import BASE

CHATTY = [SYNTHETIC, "run={dir='r',steps=300}", "logger.console.use=console"]


def terminal(columns):
    reader, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    return reader, device


def start_on_a_terminal(yard, *words, columns=60):
    reader, device = terminal(columns)
    process = yard.start(*words, stdout=device, stderr=device, env={"TERM": "xterm"})
    os.close(device)
    return process, reader


def read_terminal(reader, until=None):
    """Up to a pattern, or up to the end."""
    shown, deadline = b"", time.monotonic() + 120
    with contextlib.suppress(OSError):  # Linux's way of ending a terminal.
        while not (until and re.search(until, shown)):
            assert select.select([reader], [], [], max(0, deadline - time.monotonic()))[0], shown
            shown += os.read(reader, 4096)
    return shown


def on_a_terminal(yard, *words):
    """Each line, and each state of a line that is drawn again."""
    process, reader = start_on_a_terminal(yard, *words)
    shown = read_terminal(reader)
    process.wait(20)
    return [
        line for line in re.split(r"[\r\n]", re.sub(r"\x1b\[\d*\w", "", shown.decode())) if line
    ]


@pytest.mark.parametrize("ranks", [1, 2])
def test_lines_fit_the_terminal_and_a_run_ends_with_a_summary(yard, ranks):
    words = [QUICKSTART, "run.epochs=2", "dataset.train.limit=600", "--ranks", ranks]
    lines = on_a_terminal(yard, "run", *words)
    result = yard.train(*words).result
    summary = dict(line.split(None, 1) for line in lines[-7:])
    assert float(summary["val/top1"]) == pytest.approx(result["val/top1"], abs=1e-4)
    assert summary["run"] == result["run"] and (yard.folder / summary["report"]).exists()
    if ranks == 1:
        assert json.loads(on_a_terminal(yard, "run", *words, "--json")[-1]) == result
        for command in (["runs"], ["replay", "runs/quickstart@2"], ["eval", "nowhere" * 4]):
            lines += on_a_terminal(yard, *command)
    assert max(map(len, lines)) <= 60, lines


def full_pipe():
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    return reader, writer


def stopped_terminal():
    """As after Ctrl-S."""
    reader, device = terminal(80)
    termios.tcflow(device, termios.TCOOFF)
    return reader, device


@pytest.mark.parametrize("ranks", [1, 2])
def test_stalled_closed_and_missing_streams_change_nothing(yard, ranks):
    words = [*CHATTY, "--ranks", ranks]
    unbroken = yard.train(*words, "run.dir=unbroken")

    def check(**options):
        process = yard.start("run", *words, "--restart", **options)
        assert process.wait(120) == 0
        run = Run(yard.folder / "r")
        assert (run.saved_bytes(), run.figures()) == (unbroken.saved_bytes(), unbroken.figures())

    for make in (full_pipe, stopped_terminal):
        reader, writer = make()
        check(stderr=writer)
        os.close(reader)
        check(stdout=writer, stderr=writer)
        os.close(writer)
    check(prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_hangup_saves_unless_the_run_is_under_nohup(yard, ranks):
    words = ["run", *CHATTY, "--ranks", ranks]
    for prefix, status, step in (([], 129, 4), (["nohup"], 0, 300)):
        options = {"env": {"PROBE_FAULT": "pause@4@0"}, "prefix": prefix, "start_new_session": True}
        process = yard.start(*words, "--restart", **options)
        wait_for((yard.folder / "paused").exists, process)
        os.killpg(process.pid, signal.SIGHUP)
        (yard.folder / "paused").unlink()
        text = process.communicate(timeout=120)[1]
        assert process.returncode == status, text
        assert step <= Run(yard.folder / "r").steps()[-1] <= (300 if prefix else 299)


@pytest.mark.parametrize(
    ("variable", "stage", "ranks"),
    [
        ("PROBE_FAULT", "callback.saboteur", 1),
        ("PROBE_SAMPLE_FAULT", "dataset.train.transforms.snare", 1),
        ("PROBE_METRIC_FAULT", "metric.wire", 2),
    ],
)
def test_a_crash_names_its_stage_and_plugin(yard, variable, stage, ranks):
    words = [SYNTHETIC, "dataset.train.transforms=['snare']", "metric.wire.use=tripwire"]
    process = yard.start("run", *words, "--ranks", ranks, env={variable: "segv@3"})
    text = process.communicate(timeout=120)[1]
    assert process.returncode != 0
    assert re.search(rf"segmentation fault in {stage}, from the plugin \S*probes.so", text), text


def test_long_preparation_shows_progress_and_stops_on_a_signal(yard):
    with (yard.folder / "huge").open("wb") as file:
        file.truncate(1 << 40)  # It takes no room, and minutes to hash.
    text = {"use": "text", "files": "huge", "tokenizer": "builtin:bytes", "length": 8}
    words = ["run", overlay(yard, BASE | {"dataset.val": text})]
    process, reader = start_on_a_terminal(yard, *words)
    try:
        progress = b" of 1099511 MB  hashing huge"
        assert progress in read_terminal(reader, until=progress)
        process.terminate()
        assert process.wait(20) == 143
    finally:
        process.kill()
    assert b"stopped by SIGTERM before training began" in read_terminal(reader)


def test_a_slow_rate_is_not_shown_as_zero(yard):
    words = [*CHATTY, "run={steps=1,batch_size=1}", "dataset.train={size=1,transforms=['snare']}"]
    for command in (["run"], ["check", "--data"]):
        result = yard(*command, *words, env={"PROBE_SAMPLE_FAULT": "dawdle@0"})
        assert re.search(r" 0\.0*[1-9]\d? samples/s", result.stdout + result.stderr)
