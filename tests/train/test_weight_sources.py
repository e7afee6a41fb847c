"""`weights` from torch.save's files, from folders, and from a stand-in for the hub."""

import argparse
import hashlib
import http.server
import json
import os
import shutil
import threading
import time

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save

from tests.harness import QUICKSTART, ROOT, wait_for

COMMIT = "c0ffee" * 6 + "abcd"
STILL = [
    QUICKSTART,
    "run.steps=1",
    "dataset.val.limit=1",
    "optimizer.main.lr=0",
    "model.net={use='mlp',hidden=[400]}",
]


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    shared = torch.randn(5000)
    return {
        "fc1.weight": torch.randn(784, 400).bfloat16().T,
        "fc1.bias": torch.nn.Parameter(shared[7:807:2]),
        "fc2.weight": shared[1000:].view(10, 400),
        "fc2.bias": torch.randn(1).half().expand(10),
    }


def packed(tensors):
    return save(
        {
            name: tensor.detach().clone(memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
    )


def assert_loads(yard, weights, tensors, **options):
    run = yard.train(*STILL, f"model.net.weights={weights}", **options)
    loaded = load_file(run.checkpoint() / "model.safetensors")
    for name, tensor in tensors.items():
        assert torch.equal(loaded[f"net.{name}"], tensor.float()), name
    return run


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(("zipped", "protocol"), [(True, 2), (True, 5), (False, 2), (False, 4)])
def test_a_training_checkpoint_of_pytorch_is_read_and_none_of_its_code_runs(
    yard, tensors, zipped, protocol
):
    contents = {
        "args": argparse.Namespace(lr=0.1, seen={1, 2**70}),
        "trap": Trap(yard.folder / "sprung"),
        "model": tensors,
    }
    contents |= {"others": [torch.ones(3), b"bytes", -5], "itself": None}
    path = yard.folder / "ckpt.pt"
    torch.save(contents, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_loads(yard, "{path='ckpt.pt',rename={'model.'=''}}", tensors)
    assert not (yard.folder / "sprung").exists()
    assert "left over are model.fc1.bias" in yard.fails("run", *STILL, "model.net.weights=ckpt.pt")
    path.write_bytes(path.read_bytes()[:-100])
    assert "truncated" in yard.fails("run", *STILL, "model.net.weights=ckpt.pt", status=1)


def test_a_whole_pickled_model_is_explained(yard):
    torch.save(torch.nn.Linear(2, 2), yard.folder / "whole.pt")
    assert "save its state_dict()" in yard.fails(
        "run", *STILL, "model.net.weights=whole.pt", status=1
    )


def test_a_folder_is_read_with_or_without_an_index(yard, tensors):
    for name in tensors:
        yard.write(f"m/{name}.safetensors", packed({name: tensors[name]}))
    assert_loads(yard, "m", tensors)
    yard.write("m/older.safetensors", packed(tensors))
    words = ["run", *STILL, "model.net.weights=m", "run.dir=r"]
    assert "name the one file to read" in yard.fails(*words, status=1)
    for shard, message in (
        ("gone.safetensors", "which is missing"),
        ("../m/older.safetensors", "in its folder"),
    ):
        yard.write(
            "m/model.safetensors.index.json", json.dumps({"weight_map": {"fc1.bias": shard}})
        )
        assert message in yard.fails(*words, status=1)


class Hub(http.server.BaseHTTPRequestHandler):
    """Answers as the hub does, with a redirect to a store of large files on another port."""

    def answer(self):
        state = self.server.state
        state.requests.append(
            (self.command, self.path, self.headers["Range"], self.headers["Authorization"])
        )
        name = self.path.split("/")[-1]
        if state.busy:
            status, headers = state.busy.pop()
            return status and self.reply(status, headers)  # Without one, it hangs up.
        if self.server is state.store:
            return self.serve(state, state.files[name])
        if self.headers["Authorization"] != "Bearer secret" or not self.path.startswith(
            "/org/net/resolve/"
        ):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        if name not in state.files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        etag = hashlib.sha256(state.files[name]).hexdigest()
        facts = {
            "X-Repo-Commit": COMMIT,
            "X-Linked-Etag": f'"{etag}"',
            "X-Linked-Size": len(state.files[name]),
        }
        return self.reply(
            302, facts | {"Location": f"http://127.0.0.1:{state.store.server_port}/{name}"}
        )

    def serve(self, state, data):
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and state.ranges else 0
        span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.reply(206 if start else 200, span | {"Content-Length": len(data) - start})
        if self.command == "GET":
            self.wfile.write(state.spoil(data)[start:])

    def reply(self, status, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    do_GET = do_HEAD = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(yard, tensors):
    front, store = (http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) for _ in range(2))
    state = argparse.Namespace(
        store=store, requests=[], ranges=True, busy=[], spoil=lambda data: data
    )
    state.files = {"model.safetensors": packed(tensors)}
    yard.write("hf/token", "secret\n")
    yard.env |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{front.server_port}",
        "HF_HOME": str(yard.folder / "hf"),
    }
    for server in (front, store):
        server.state = state
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield state
    for server in (front, store):
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_and_lands_in_the_cache_of_huggingface_hub(
    yard, hub, tensors, ranges
):
    hub.ranges, hub.spoil = ranges, lambda data: data[:1000]
    assert "broke off at 1000" in yard.fails(
        "run", *STILL, "model.net.weights=hf:org/net", status=1
    )
    hub.spoil = lambda data: data
    assert_loads(yard, "hf:org/net", tensors)
    assert hub.requests[-1] == ("GET", "/model.safetensors", "bytes=1000-", None)  # And no token.
    path = huggingface_hub.try_to_load_from_cache(
        "org/net", "model.safetensors", yard.folder / "hf/hub"
    )
    assert load_file(path).keys() == tensors.keys()
    assert not huggingface_hub.scan_cache_dir(yard.folder / "hf/hub").warnings
    hub.requests.clear()
    assert_loads(yard, f"hf:org/net/model.safetensors@{COMMIT}", tensors)
    assert hub.requests == []


def test_ranks_download_once(yard, hub):
    yard.train(*STILL, "model.net.weights=hf:org/net", "--ranks", 2)
    assert [request[:2] for request in hub.requests].count(("GET", "/model.safetensors")) == 1


def test_a_busy_hub_is_asked_again(yard, hub, tensors):
    hub.busy = [(503, {"Retry-After": 1}), (429, {"RateLimit": '"api";r=0;t=2'}), (None, {})]
    log = assert_loads(yard, "hf:org/net", tensors).log
    assert "a pause of 2 s" in log and "a pause of 1 s" in log

    hub.busy = [(429, {"Retry-After": 9999})]
    process = yard.start("run", *STILL, "model.net.weights=hf:org/net/other.safetensors")
    assert "a pause of 300 s" in process.stderr.readline()
    process.terminate()
    assert process.wait(20) == 143


def test_variables_in_the_path_of_the_hubs_cache_are_expanded(yard, hub, tensors):
    assert_loads(yard, "hf:org/net", tensors, env={"HF_HOME": "$HOME/${PART}", "PART": "hf"})
    assert list(yard.folder.glob("hf/hub/*/blobs/*"))


def test_hosts_whose_locks_do_nothing_share_a_download(yard, hub):
    """Each has a lock file of its own."""

    def slowly(data):
        shutil.rmtree(yard.folder / "hf/hub/.locks", ignore_errors=True)
        time.sleep(2)
        return data

    hub.spoil = slowly
    words = ["run", *STILL, "model.net.weights=hf:org/net"]
    first = yard.start(*words, "run.dir=first")
    wait_for(lambda: ("GET", "/model.safetensors") in [r[:2] for r in hub.requests], first)
    yard(*words)
    assert first.wait() == 0
    assert [r[:2] for r in hub.requests].count(("GET", "/model.safetensors")) == 2
    (blob,) = yard.folder.glob("hf/hub/*/blobs/*")
    assert blob.read_bytes() == hub.files["model.safetensors"]


def test_faults_of_the_hub_are_explained(yard, hub, tensors):
    def fails(address, **env):
        return yard.fails("run", *STILL, f"model.net.weights={address}", status=1, env=env)

    assert "set HF_TOKEN" in fails("hf:org/net", HF_TOKEN="wrong")
    assert "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set" in fails(
        "hf:org/net", HF_HUB_OFFLINE="1"
    )
    hub.busy = [(403, {"X-Error-Code": "GatedRepo"})]
    assert "accept its licence" in fails("hf:org/net")
    huge = {"X-Repo-Commit": COMMIT, "X-Linked-Etag": COMMIT, "X-Linked-Size": 51 * 10**9}
    hub.busy = [(200, huge)]
    assert "hf download org/net big.safetensors" in fails("hf:org/net/big.safetensors")
    assert "expected hf:ORG/NAME" in fails("hf:org/../net")
    assert "there is no other.bin" in fails("hf:org/net/other.bin")
    hub.spoil = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    assert "does not match its checksum" in fails("hf:org/net")
    hub.spoil = lambda data: data
    assert_loads(yard, "hf:org/net", tensors)


def test_parameters_are_counted_with_the_sizes_of_a_config(yard, hub):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 10}
    hub.files["config.json"] = json.dumps(
        {"model_type": "llama", "num_attention_heads": 2, **sizes}
    ).encode()
    words = ["check", ROOT / "pipelines/llama/finetune.toml", "--parameters"]
    words.append("vars.tokenizer=builtin:bytes")
    assert "632 trainable" in yard(*words, "vars.model=hf:org/net").stdout
    assert "GET /model.safetensors" not in [" ".join(request[:2]) for request in hub.requests]
    assert "set HF_TOKEN" in yard.fails(*words, "vars.model=hf:org/other", status=1)
