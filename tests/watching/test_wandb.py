"""The logger `wandb`, with the real package against a server on loopback."""

import base64
import json
import re
import socket
import subprocess
import sys

import pytest

from tests.harness import ROOT, SYNTHETIC
from tests.watching.runs import everything
from tests.watching.wandb_server import Service

KEY = "0123456789" * 4
WANDB = [ROOT / "configs/loggers/wandb.toml", f"logger.wandb.python={sys.executable}"]


def environment(url):
    return {"WANDB_BASE_URL": url, "WANDB_ERROR_REPORTING": "false", "WANDB_API_KEY": KEY}


@pytest.fixture
def service():
    with Service() as server:
        yield server
        server.shutdown()


def assert_shown(service, run):
    ((name, history),) = service.history.items()
    assert json.loads(service.runs[name]["config"])["run"]["value"]["steps"] == 8
    for theirs, ours in zip(history, run.records(), strict=True):
        assert all(
            theirs[key] == value for key, value in ours.items() if isinstance(value, int | float)
        )
    last, ours = history[-1], run.records()[-1]
    assert last["weights/net.fc2.bias"]["values"] == ours["weights/net.fc2.bias"]["counts"]
    assert (
        service.files[last["image/look"]["path"]]
        == (run.folder / ours["image/look"]["image"]).read_bytes()
    )
    assert b"&lt;img src=x" in service.files[last["text/note"]["path"]]
    table = service.files[last["val/mixed/matrix"]["path"]].decode()
    counts = [str(n) for row in ours["val/mixed/matrix"]["matrix"] for n in row]
    assert re.findall(r"<td[^>]*>(\d+)", table) == counts and "<th>&lt;img src=x" in table
    return service.runs[name]


def assert_key_is_nowhere(yard, *others):
    for file in set(yard.folder.rglob("*")) - set(others):
        assert not file.is_file() or KEY.encode() not in file.read_bytes(), file


def test_an_offline_run_is_synced_by_wandb(yard, service):
    env = environment(service.url)
    run = yard.train(
        *everything(yard),
        *WANDB,
        "logger.wandb={mode='offline',project='p',entity='lab',group='g',name='n',id='abc'}",
        env=env,
    )
    assert not service.authorizations and "warning" not in run.log
    (folder,) = run.folder.glob("wandb/offline-run-*")
    subprocess.run(
        [sys.executable, "-m", "wandb", "sync", folder],
        env=yard.env | env,
        cwd=yard.folder,
        check=True,
        timeout=90,
    )
    shown = assert_shown(service, run)
    assert [shown[key] for key in ("project", "entity", "groupName", "displayName", "name")] == [
        "p",
        "lab",
        "g",
        "n",
        "abc",
    ]
    assert_key_is_nowhere(yard)


def test_an_online_run_stays_the_same_run_after_a_resume(yard, service):
    env = environment(service.url)
    netrc = yard.write(
        ".netrc",
        f"machine {service.url[7:]}\n  login user\n  password {env.pop('WANDB_API_KEY')}\n",
    )
    yard.fails("run", *everything(yard), *WANDB, env=env | {"PROBE_FAULT": "term@3"}, status=143)
    assert len(*service.history.values()) == 3
    assert_shown(service, yard.train(*everything(yard), *WANDB, env=env))
    assert service.exit_codes == [1, 0]
    assert service.authorizations == {"Basic " + base64.b64encode(f"api:{KEY}".encode()).decode()}
    assert_key_is_nowhere(yard, netrc)


def test_a_run_gets_the_records_from_before_the_logger_was_added(yard, service):
    yard.fails("run", *everything(yard), env={"PROBE_FAULT": "term@3"}, status=143)
    assert_shown(service, yard.train(*everything(yard), *WANDB, env=environment(service.url)))


def test_every_rank_can_have_a_run_in_one_group(yard, service):
    run = yard.train(
        SYNTHETIC,
        *WANDB,
        "logger.wandb={ranks='all',id='a'}",
        "--ranks",
        2,
        env=environment(service.url),
    )
    assert {name: len(lines) for name, lines in service.history.items()} == {"a": 20, "a-rank1": 20}
    assert {each["groupName"] for each in service.runs.values()} == {run.folder.name}


def test_an_unreachable_service_or_a_missing_package_costs_a_warning(yard):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = environment(f"http://127.0.0.1:{closed.getsockname()[1]}") | {
            "WANDB_INIT_TIMEOUT": "2"
        }
        run = yard.train(SYNTHETIC, *WANDB, "logger.wandb.linger=1", env=env)
    assert run.log.count("warning") == 1 and len(run.records()) == 20
    run = yard.train(SYNTHETIC, WANDB[0], "logger.wandb.python=absent", "run.seed=1", env=env)
    assert run.log.count("cannot start absent") == 1 and len(run.records()) == 20
