"""The shipped Janus pipelines."""

import csv
import io
import re

import pyarrow as pa
import pytest
import tomllib
from pyarrow import parquet

from tests.harness import ROOT, SHARD_MODES, Yard, assert_same_weights
from tests.loading import save
from tests.parity.steps import overlay
from tests.parity.test_janus import tiny_janus
from tests.pictures import photo
from tests.shards import encoded

FOLDER = ROOT / "pipelines/janus"
ADAPTERS = ("aligner.", "gen_aligner.", "gen_embed.", "gen_head.")
QUIET = ["callback.drawings.enabled=false", "run.batch_size=3"]


@pytest.mark.parametrize(
    ("names", "trained", "but"),
    [
        (["stage1.toml"], ADAPTERS, ()),
        (["stage2.toml"], (*ADAPTERS, "language_model."), ()),
        (["stage3.toml"], (*ADAPTERS, "language_model.", "vision_model."), ()),
        (
            ["stage2.toml", "../../configs/freezing/embeddings.toml"],
            (*ADAPTERS, "language_model."),
            ("gen_embed.", "language_model.model.embed_tokens."),
        ),
    ],
)
def test_each_stage_changes_exactly_its_tensors(yard, names, trained, but):
    files = [*(FOLDER / name for name in names), tiny_janus(yard)[1][1]]
    before = yard.train(*files, *QUIET, "optimizer.main.lr=0").tensors()
    after = yard.train(
        *files, *QUIET, "optimizer.main={use='adamw',lr=0.01,weight_decay=0.1}"
    ).tensors()
    changed = {name for name in before if before[name].tobytes() != after[name].tobytes()}
    assert changed == {
        name for name in before if name.startswith(trained) and not name.startswith(but)
    }
    assert any(name.startswith("gen_vision_model.") for name in before)


def test_one_command_trains_the_three_stages_each_from_the_one_before(yard):
    tables = tomllib.loads(tiny_janus(yard)[1][1].read_text())
    del tables["vars"]["weights"]
    tiny = overlay(yard, tables)
    start = "needs.stage1.set={vars.weights.path='janus.safetensors'}"
    words = [tiny, *QUIET, "optimizer.main.lr=0.01"]
    run = yard.train(FOLDER / "up_to_stage3.toml", *words, f'needs.stage2.set=["{start}"]')
    first = yard.train(FOLDER / "stage1.toml", *words, "vars.weights.path=janus.safetensors")
    assert "is finished" in first.log
    yard.train(FOLDER / "stage2.toml", *words)
    assert yard.train(FOLDER / "stage3.toml", *words).saved_bytes() == run.saved_bytes()


def test_the_stages_differ_only_where_the_paper_says(yard):
    def flat(table, path=()):
        if not isinstance(table, dict):
            return {".".join(path): table}
        return {k: v for key, item in table.items() for k, v in flat(item, (*path, key)).items()}

    stages = [
        flat(tomllib.loads(yard("show", FOLDER / f"stage{n}.toml").stdout)) for n in (1, 2, 3)
    ]
    differing = {key for key in set().union(*stages) if len({str(s.get(key)) for s in stages}) > 1}
    assert {key for key in differing if not re.search(r"^(vars|model\.\w+)\.weights", key)} == {
        *(
            "run.name",
            "run.steps",
            "run.batch_size",
            "dataset.train.sources",
            "dataset.train.weights",
        ),
        *("model.vision_model.freeze", "model.language_model.freeze"),
        *("optimizer.main.lr", "optimizer.main.schedule.warmup"),
    }


# Every update has a row with a picture for the first rank, and one of text for the second.
def lopsided(yard):
    files = tiny_janus(yard)[1]
    tables = {
        "run": {
            "steps": 4,
            "batch_size": 2,
            "micro_batch_size": 1,
            "clip_grad_norm": 1,
            "log_every": 1,
        },
        "collator.rows.keep": "source",
        "dataset.again": {"use": "mix", "sources": "text"},
        "dataset.train.sources": ["vqa", "text", "t2i", "again"],
        "optimizer.main": {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1},
        "model.seen": {"use": "recorder", "path": "seen", "in": {"source": "batch.source"}},
    }
    return [*files, overlay(yard, tables, "lopsided.toml")]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("alone"))
    return yard.train(*lopsided(yard))


@pytest.mark.parametrize("shard", SHARD_MODES)
def test_two_ranks_match_one_when_a_rank_gets_no_picture(yard, alone, shard):
    run = yard.train(*lopsided(yard), f"run.shard={shard}", "--ranks", 2)
    assert [line["source"] for line in yard.recorded("seen", 1)] == [[1], [3], [1], [3]]
    assert_same_weights(run.tensors(), alone.tensors())
    assert run.column("train/loss") == pytest.approx(alone.column("train/loss"), abs=1e-5)


ROWS = [["image_path", "text_en"], ["tall.png", 'Hills; "two",\nhigh'], ["é b.png", "Ice"]]


def sheet(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def drawing_run(yard):
    save(yard, "d/é b.png", photo(3, (30, 20)))
    return [*tiny_janus(yard)[1], *QUIET, "dataset.train.sources=t2i"]


def test_spreadsheets_and_parquet_train_as_a_clean_csv_does(yard):
    words = drawing_run(yard)
    yard.write("d/t2i.csv", sheet(lineterminator="\n"))
    clean = yard.train(*words).saved_bytes()
    yard.write(
        "d/t2i.csv",
        "\ufeff"
        + sheet([["Image_Path", "TEXT_EN"], [], ROWS[1], ["", ""], ROWS[2], []], delimiter=";"),
    )
    assert yard.train(*words, "run.dir=saved").saved_bytes() == clean
    yard.write("d/t2i.csv", sheet().replace(",Ice", ", Ice "))
    assert yard.train(*words, "run.dir=spaced").saved_bytes() == clean

    pictures = [photo(2, (16, 20)), photo(3, (30, 20))]
    rows = [
        {"image": {"bytes": encoded(p, "PNG"), "path": None}, "caption": row[1]}
        for p, row in zip(pictures, ROWS[1:], strict=True)
    ]
    (yard.folder / "d/t2i").mkdir()
    parquet.write_table(pa.Table.from_pylist(rows), yard.folder / "d/t2i/a.parquet")
    assert yard.train(*words[:2], FOLDER / "t2i_parquet.toml", *words[2:]).saved_bytes() == clean


@pytest.mark.parametrize(
    ("row", "words"),
    [(["gone.png", "Ice"], "gone.png"), (["tall.png", "long " * 300], "no room for the 16 slots")],
)
def test_a_bad_row_is_named_and_skipped_only_by_leave(yard, row, words):
    command = drawing_run(yard)
    yard.write("d/t2i.csv", sheet([*ROWS, row]))
    text = yard.fails("run", *command, status=1)
    assert words in text and "t2i.csv:5" in text
    run = yard.train(*command, "dataset.train.max_bad_samples=1")
    assert words in run.log and run.result["bad_samples"] == 1


def test_the_small_run_mixes_its_tasks_logs_each_and_resumes(yard):
    words = [
        FOLDER / "small.toml",
        "run={steps=6,log_every=2}",
        "dataset.val.limit=8",
        "callback.drawings.count=2",
        "callback.saboteur.use=saboteur",
    ]
    unbroken = yard.train(*words, "run.dir=unbroken")
    yard.fails("run", *words, env={"PROBE_FAULT": "term@3"}, status=143)
    run = yard.train(*words)
    assert run.saved_bytes() == unbroken.saved_bytes()
    *_, last = csv.DictReader((run.folder / "metrics.csv").read_text().splitlines())
    for key in ("step", "train/text", "train/vqa", "train/t2i", "time/step"):
        assert float(last[key]) == run.result[key]
    assert (run.folder / last["image/drawings"]).read_bytes() == (
        unbroken.folder / last["image/drawings"]
    ).read_bytes()


def test_the_vq_model_trains_and_its_run_is_a_codebook(yard):
    vq = yard.train(FOLDER / "vq_small.toml", "run={steps=60,log_every=10}", "dataset.val.limit=32")
    assert vq.result["val/pixels"] < vq.column("train/pixels")[0] / 2
    run = yard.train(
        FOLDER / "small.toml", "vars.vq=runs/janus_vq", "run={steps=1,validate=[]}", *QUIET
    )
    assert all((run.tensors()[name] == tensor).all() for name, tensor in vq.tensors().items())


def test_the_full_size_has_the_published_counts(yard):
    text = yard("check", FOLDER / "stage1.toml", "--parameters", env={"HF_HUB_OFFLINE": "1"}).stdout
    lines = re.findall(r"model\.(\w+)\D*([\d,]+) trainable and ([\d,]+) frozen", text)
    counts = {node: sum(int(n.replace(",", "")) for n in both) / 1e6 for node, *both in lines}
    published = {
        "vision_model": 304,
        "aligner": 6.3,
        "gen_vision_model": 72,
        "gen_embed": 0.13,
        "gen_aligner": 4.2,
        "gen_head": 37.8,
        "language_model": 1653,
    }
    assert counts == pytest.approx(published, rel=0.01) and round(counts["language_model"]) == 1653
