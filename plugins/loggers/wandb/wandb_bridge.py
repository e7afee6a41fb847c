"""Hands what the logger `wandb` sends to W&B's package.

Standard input is a socket. It brings a line of JSON for the start, one for each record, and the
outcome at the end. The answer to each is an empty line, or an error.
"""

import html
import json
import os
import secrets
import signal
import socket
import sys
from pathlib import Path
from typing import Any


def shaded(labels: list[str], matrix: list[list[int]]) -> str:
    """A confusion matrix as HTML. W&B's own chart would store an artifact for every record."""
    names = [f"<th>{html.escape(label)}" for label in labels]
    rows = ["<th>true / predicted" + "".join(names)]
    for name, counts in zip(names, matrix, strict=True):
        total = sum(counts)
        cells = (
            f'<td style="background: rgb(86 180 233 / {n / total:.2f})">{n}' if n else "<td>0"
            for n in counts
        )
        rows.append(name + "".join(cells))
    return '<table style="text-align: right"><tr>' + "<tr>".join(rows) + "</table>"


class Session:
    def __init__(self, run: dict[str, Any], options: dict[str, Any]) -> None:
        try:
            import wandb
        except ImportError:
            remedy = "install it, or set `python`"
            raise RuntimeError(f"{sys.executable} lacks the package wandb; {remedy}") from None

        self.folder = Path(run["folder"])
        self.is_first = run["rank"] == 0
        kept = self.folder / "wandb" / f"id-{run['rank']}"
        if not kept.exists() or not kept.read_text():
            kept.write_text(secrets.token_hex(6))
        ending = "" if self.is_first else f"-rank{run['rank']}"
        defaults = {"project": os.environ.get("WANDB_PROJECT", "trainyard")}
        if run["ranks"] > 1:
            defaults["group"] = self.folder.name
        identity = {
            "id": options.get("id", kept.read_text()) + ending,
            "name": options.get("name", self.folder.name) + ending,
        }
        self.run = wandb.init(
            **defaults | options | identity,
            dir=self.folder,
            config=run["pipeline"],
            resume="allow",
            settings=wandb.Settings(console="off", save_code=False, disable_git=True),
        )
        # W&B's own step cannot go back, as a resume's does.
        self.run.define_metric("*", step_metric="step")
        self.reached = kept.with_name(f"step-{run['rank']}")
        self.catch_up(run["history"])

    def catch_up(self, history: int) -> None:
        """Logs the records of earlier starts that W&B was not given."""
        reached = int(self.reached.read_text() or 0) if self.reached.exists() else 0
        if history == 0:
            return
        with (self.folder / "metrics.jsonl").open("rb") as lines:
            while lines.tell() < history:
                record = json.loads(lines.readline())
                if record["step"] > reached:
                    self.log(record)

    def log(self, record: dict[str, Any]) -> None:
        entries = {key: self.convert(value) for key, value in record.items()}
        self.run.log({key: value for key, value in entries.items() if value is not None})
        self.reached.write_text(str(record["step"]))

    def convert(self, value: Any) -> Any:
        import wandb

        if isinstance(value, str):
            return wandb.Html(f"<pre>{html.escape(value)}</pre>", data_is_not_path=True)
        if not isinstance(value, dict):
            return value
        if "counts" in value:
            return wandb.Histogram(np_histogram=(value["counts"], value["edges"]))
        if "matrix" in value and self.is_first:
            return wandb.Html(shaded(value["labels"], value["matrix"]), data_is_not_path=True)
        if "image" in value and self.is_first:
            return wandb.Image(str(self.folder / value["image"]))
        return None


def main() -> None:
    # Slurm signals every process of a step. This one ends when its socket closes.
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(10)  # Training goes first.
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    session = None
    for line in channel.makefile(encoding="utf-8"):
        message, answer = json.loads(line), ""
        try:
            if session is None:
                session = Session(**message)
            elif isinstance(message, str):
                if message == "stopped":
                    session.run.mark_preempting()
                session.run.finish(exit_code=int(message != "finished"))
            else:
                session.log(message)
        except Exception as error:
            answer = " ".join(str(error).split()) or type(error).__name__
        channel.sendall(f"{answer}\n".encode())


if __name__ == "__main__":
    main()
