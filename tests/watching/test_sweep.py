"""Sweeps."""

import json

from tests.harness import SYNTHETIC

LR = "--over=optimizer.main.lr="


def rows_of(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_a_grid_is_ranked_named_by_its_values_and_equals_single_runs(yard):
    head, *rows = rows_of(yard("sweep", SYNTHETIC, LR + "0.001,0.1", "--over=run.seed=0,1"))
    assert head == ["rank", "val/loss", "lr", "seed", "run"] and len(rows) == 4
    assert [float(row[1]) for row in rows] == sorted(float(row[1]) for row in rows)
    assert all(row[4].endswith(f"/lr={row[2]},seed={row[3]}") for row in rows)
    single = yard.train(SYNTHETIC, f"optimizer.main.lr={rows[0][2]}", f"run.seed={rows[0][3]}")
    assert rows[0][1] == f"{single.result['val/loss']:.5g}"
    yard("report", (yard.folder / rows[0][4]).parent)
    data = (yard.folder / "report.html").read_text().split('type="application/json">')[1]
    assert len(json.loads(data.split("</script>")[0])) == 4


def test_all_are_checked_before_the_first_starts(yard):
    text = yard.fails("sweep", SYNTHETIC, "--over=optimizer.main.use=sgd,adamw,sdg")
    assert "did you mean 'sgd'" in text and not (yard.folder / "runs").exists()
    assert "val/top1" in yard.fails("sweep", SYNTHETIC, LR + "1,2", "--maximize", "val/top")
    assert "add --draws" in yard.fails("sweep", SYNTHETIC, LR + "log(0.1,1)")
    assert "repeated" in yard.fails("sweep", SYNTHETIC, LR + "1,,2")


def test_a_failure_ends_only_its_own_run_and_the_same_command_goes_on(yard):
    words = ["sweep", SYNTHETIC, "--over=run.steps=9,3,4", "--maximize", "val/top1"]
    first = rows_of(yard(*words, env={"PROBE_FAULT": "throw@6"}, status=1))
    assert [row[0] for row in first[1:]] == ["1", "2", "-"] and first[3][1] == "failed"
    again = yard(*words)
    assert again.stderr.count("is finished") == 2 and rows_of(again)[3][0] == "3"


def test_draws_follow_their_seed_and_range(yard):
    def drawn(seed):
        words = [
            LR + "log(0.001,0.1)",
            "--over=dataset.train.counts=[1,2],[3]",
            "--draws",
            3,
            "--seed",
            seed,
        ]
        return sorted(float(row[2]) for row in rows_of(yard("sweep", SYNTHETIC, *words))[1:])

    rates = drawn(0)
    assert (
        rates == drawn(0) != drawn(1)
        and len(set(rates)) == 3
        and 0.001 <= rates[0] < rates[2] <= 0.1
    )
