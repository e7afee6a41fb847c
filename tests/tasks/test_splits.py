"""Stratified, grouped and stable splits."""

from collections import Counter

import pandas as pd

from tests.loading import load, pipeline

FRAME = pd.DataFrame(
    {
        "n": range(200),
        "kind": ["rare"] * 10 + ["some"] * 40 + ["most"] * 150,
        "customer": [f"c{i * 7 % 23}" for i in range(200)],
    }
)


def sides(yard, frame, **how):
    """The numbers of the rows in the first 80% and in the rest."""
    yard.write("t.csv", frame.to_csv(index=False))
    table = {"use": "rows", "files": "t.csv", "host": {"split": how}}
    datasets = {"a": table | {"split": [0, 0.8]}, "b": table | {"split": 0.2}}
    front, back = (set(each) for each in load(yard, datasets, ["n"], batch=999)["n"])
    assert sorted([*front, *back]) == sorted(frame.n)
    return front, back


def test_a_stratified_split_keeps_the_shares_of_the_classes(yard):
    _, back = sides(yard, FRAME, stratify="kind")
    assert Counter(FRAME.kind[list(back)]) == {"rare": 2, "some": 8, "most": 30}


def test_a_grouped_split_keeps_each_group_on_one_side(yard):
    front, back = sides(yard, FRAME, group="customer")
    assert not set(FRAME.customer[list(front)]) & set(FRAME.customer[list(back)])
    assert abs(len(back) - 40) <= 5


def test_a_stable_split_moves_no_row_when_rows_are_added_and_reordered(yard):
    for how in ({}, {"group": "customer"}):
        front, back = sides(yard, FRAME[::2], stable=True, **how)
        more_front, more_back = sides(yard, FRAME[::-1], stable=True, **how)
        assert front < more_front and back < more_back and 15 < len(more_back) < 70


def test_splits_of_one_source_that_would_overlap_are_refused(yard):
    yard.write("t.csv", FRAME.to_csv(index=False))
    table = {"use": "rows", "files": "t.csv"}
    train = table | {"split": 0.8, "host": {"split": {"group": "customer"}}}
    file = pipeline(yard, {"train": train, "val": table | {"split": 0.2}}, ["n"])
    assert "host.split" in yard.fails("eval", file)
