"""A stage's JSON file. It is whole after each case, so a stage that is cut short has results."""

import json
from collections import Counter
from pathlib import Path
from typing import Any


class Report:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> Any:
        return json.loads(self.path.read_text())

    def write(self, contents: object) -> None:
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(contents, indent=1) + "\n")
        draft.replace(self.path)

    def begin(self, machine: dict[str, Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.write({"machine": machine, "cases": {}})

    def add(self, case: str, outcome: str, **details: object) -> None:
        """`outcome` is passed, failed or skipped."""
        contents = self.read()
        contents["cases"][case] = {"outcome": outcome, **details}
        self.write(contents)

    def end(self, seconds: float) -> int:
        """Prints a summary, and returns the number of failures."""
        contents = self.read() | {"seconds": round(seconds)}
        self.write(contents)
        for name, case in contents["cases"].items():
            numbers = [f"{key} {x:,.6g}" for key, x in case.items() if isinstance(x, int | float)]
            print(f"{case['outcome']:8}{name}: {', '.join(numbers)}")
            if case["outcome"] != "passed":
                print(" " * 8 + case["message"].strip().splitlines()[-1])
        outcomes = Counter(case["outcome"] for case in contents["cases"].values())
        counts = ", ".join(f"{outcomes[kind]} {kind}" for kind in ("passed", "failed", "skipped"))
        print(f"{self.path.stem}: {counts} in {seconds:.0f} s; see {self.path}", flush=True)
        return outcomes["failed"]
