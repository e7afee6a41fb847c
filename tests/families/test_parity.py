"""Every family against its own library: outputs, gradients, the export, and generated text."""

import pytest
import tomllib
import torch

from tests.families.zoo import CASES, ONE_STEP, ROWS, loss_of, outputs_of, write_batch
from tests.harness import ROOT
from tests.parity.steps import assert_close, dumped, overlay
from tests.texts import json_lines


def assert_same_outputs(case, ours, theirs, batch):
    if "ForToken" in case.model:
        ours = ours.mT
    for row in range(ROWS):
        by_token = case.use == "causal_lm" or "ForToken" in case.model
        assert_close(ours[row][batch["mask"][row]] if by_token else ours[row], theirs[row])


@pytest.mark.parametrize("name", CASES)
def test_outputs_gradients_and_the_export_are_those_of_its_library(yard, name):
    case = CASES[name]
    model, batch = case.build(yard.folder / "source"), write_batch(yard)
    tables = ONE_STEP | case.tables("net", "source")
    tables["model.dump"] = {"use": "dump", "in": {"out": f"net.{case.port}"}}
    run = yard.train(overlay(yard, tables))
    assert "warning" not in run.log and "untrained" not in run.log, run.log
    assert (
        tomllib.loads((run.folder / "pipeline.toml").read_text())["model"]["net"]["family"]
        == case.family
    )
    expected = outputs_of(case, model, batch)
    assert_same_outputs(case, dumped(yard)["out"], expected, batch)

    loss = loss_of(case, model, batch)
    assert run.result["train/loss"] == pytest.approx(loss.item(), abs=1e-5)
    loss.backward()
    yard("export", run.folder, "out")
    after = case.load(yard.folder / "out")
    for (key, before), now in zip(model.named_parameters(), after.parameters(), strict=True):
        gradient = torch.zeros_like(before) if before.grad is None else before.grad
        assert (before - now - gradient).abs().max() <= 2e-6 + 5e-4 * gradient.abs().max(), key
    after.load_state_dict(model.state_dict())  # So that only its config can differ.
    for again, first in zip(outputs_of(case, after, batch), expected, strict=True):
        assert_close(again, first, 1e-6)


def test_no_description_is_untested_or_long():
    files = sorted((ROOT / "families").rglob("*.toml"))
    assert max(len(file.read_text().splitlines()) for file in files) <= 80
    elsewhere = {"blip2_qformer", "blip2_vision", "timm_resnet"}  # In tests/parity.
    names = {file.stem for file in files if file.parent.name == "families"}
    assert names == {case.family for case in CASES.values()} | elsewhere


def test_each_decoder_generates_from_its_cache_what_whole_passes_give(yard):
    """The text outgrows the windows, and LongRoPE's first frequencies."""
    ids, mask = torch.randint(10, 53, (2, 7)), torch.arange(7) >= torch.tensor([[0], [3]])
    rows = [{"ids": a.tolist(), "mask": b.tolist()} for a, b in zip(ids, mask, strict=True)]
    yard.write("rows.jsonl", json_lines(rows))
    decoders = {name: case for name, case in CASES.items() if case.use == "causal_lm"}
    count = {"use": "expression", "in": {"x": "batch.ids"}, "outputs": {"n": "x.sum() * 0 + 9"}}
    tables = {"dataset.val": {"use": "json", "files": "rows.jsonl"}, "model.count": count}
    tables["model.dump"] = {"use": "dump", "in": {name: f"{name}.ids" for name in decoders}}
    for name, case in decoders.items():
        wires = case.wires | {"max_tokens": "count.n"}
        tables[f"model.{name}"] = {"use": case.use, "weights": name, "in": wires}
        tables[f"model.{name}"]["host"] = {"method": "generate"}
    models = {name: case.build(yard.folder / name) for name, case in decoders.items()}
    yard("eval", overlay(yard, tables), "run.batch_size=2")
    for name, ours in dumped(yard).items():
        for row in range(2):
            text = torch.cat([ids[row, mask[row]], ours[row]])
            for end in range(len(text) - 9, len(text)):
                logits = models[name](text[None, :end]).logits[0, -1]
                assert logits.max() - logits[text[end]] < 1e-5, (name, row, end)
