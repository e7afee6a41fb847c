"""Two hosts train from shards in a store, are killed, and resume from it.

Start it as tests/dist/two_hosts.sh is started. The server lies on the first host's loopback device,
under an address that the second can reach.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
from pyarrow import fs

from tests.harness import TWO_HOSTS, Yard
from tests.shards import write_tars
from tests.stores.servers import ENVIRONMENT, client, seaweedfs

SERVER = "192.0.2.100"
# mpirun gives the killed rank's status, or the error code of a rank that has lost its peer.
FAILED = tuple(range(1, 256))
PIPELINE = """
run = { steps = 12, batch_size = 8, threads = 1, shard = "parameters", mesh = { shard = 2 } }
model.net = { use = "mlp", shape = [6], hidden = [64, 64], classes = 3, in = { image = "batch.x" } }
loss.fit = { use = "cross_entropy", in = { logits = "net.logits", target = "batch.label" } }
optimizer.main = { use = "adamw", lr = 0.01 }
checkpointer.main = { use = "brittle", every = 4 }

[dataset.train]
use = "webdataset"
files = "s3://yard/shards"
members = { x = "npy", label = "cls" }
shuffle = "blocks"
"""
# Each rank gets an empty disk of its own, for its working directory and its cache.
ALONE = """mount -t tmpfs none disk; cp run.toml disk; cd disk; export HOME=$PWD; exec "$@" """


def main():
    for command in ("link set lo up", f"address add {SERVER}/32 dev lo"):
        subprocess.run(["ip", *command.split()], check=True)
    yard = Yard(Path.cwd())
    yard.write("run.toml", PIPELINE)
    (yard.folder / "disk").mkdir()
    rows = np.random.default_rng(0).normal(size=(60, 6)).astype(np.float32)
    samples = [{"__key__": str(i), "npy": row, "cls": i % 3} for i, row in enumerate(rows)]
    write_tars(yard.folder / "shards", samples, 10)

    with seaweedfs(yard.folder / "server", SERVER) as port:
        files = client(port, SERVER)
        for shard in (yard.folder / "shards").iterdir():
            with files.open_output_stream(f"yard/shards/{shard.name}") as stream:
                stream.write(shard.read_bytes())
        variables = ENVIRONMENT | {"AWS_ENDPOINT_URL": f"http://{SERVER}:{port}"}

        def train(name, fault="", status=0):
            own = [
                f"{key}={value}" for key, value in (variables | {"PROBE_SAVE_FAULT": fault}).items()
            ]
            prefix = [TWO_HOSTS[-1], "env", *own, "unshare", "--mount", "sh", "-ec", ALONE, "sh"]
            words = ["run", "run.toml", f"run.dir=s3://yard/{name}"]
            log = yard(
                *words, prefix=prefix, env={"PATH": os.environ["PATH"]}, status=status
            ).stderr
            subprocess.run(["ip", "link", "delete", "near"], check=True)
            return log

        def saved(name):
            found = files.get_file_info(fs.FileSelector(f"yard/{name}/checkpoints/step-00000012"))
            shares = {
                info.base_name.split(".")[0]: info
                for info in found
                if info.extension == "safetensors"
            }
            return {
                share: files.open_input_file(info.path).read() for share, info in shares.items()
            }

        train("unbroken")
        train("killed", "kill@4@1", FAILED)
        assert "from step 4" in train("killed", "kill@3@0", FAILED)
        assert "from step 8" in train("killed")
        assert len(saved("killed")) == 4 and saved("killed") == saved("unbroken")
    assert not list((yard.folder / "disk").iterdir())
    print("the same bytes")


main()
