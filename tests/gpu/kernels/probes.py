"""How to run the callbacks of this folder, and what they have to log."""

from tests.harness import SYNTHETIC

ONE_STEP = [SYNTHETIC, "run.steps=1"]
# Of the largest value. A few roundings of the results and of what is in between.
TOLERANCES = {"float32": 1e-5, "bfloat16": 1.5e-2, "float16": 2e-3}


def assert_errors_are_rounding(run):
    errors = {key: error for key, error in run.result.items() if key.startswith("kernel/")}
    assert len(errors) == 22 * len(TOLERANCES)
    assert {key: x for key, x in errors.items() if x > TOLERANCES[key.split("/")[1]]} == {}


def assert_reach(run):
    reached = {key: right for key, right in run.result.items() if key.startswith("reach/")}
    assert len(reached) == 7 and all(reached.values()), reached
    assert "is not used" not in run.log
