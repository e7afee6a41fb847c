import shutil
import uuid

import pytest
from pyarrow import fs

from tests.harness import Run
from tests.stores.servers import ENVIRONMENT, Relay, client, seaweedfs


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        yield port


class Bucket:
    """A folder of its own in the server, which the yard's commands reach through a relay."""

    def __init__(self, yard, port, relay):
        self.yard, self.files, self.relay = yard, client(port), relay
        self.path = f"yard/{uuid.uuid4().hex}"
        self.url = f"s3://{self.path}"
        yard.env |= ENVIRONMENT | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}"}

    def write(self, name, data):
        with self.files.open_output_stream(f"{self.path}/{name}", compression=None) as stream:
            stream.write(data)

    def upload(self, name):
        top = self.yard.folder / name
        for path in [top, *top.rglob("*")]:
            if path.is_file():
                self.write(path.relative_to(self.yard.folder), path.read_bytes())
        return f"{self.url}/{name}"

    def names(self, folder=""):
        below = fs.FileSelector(
            f"{self.path}/{folder}".rstrip("/"), allow_not_found=True, recursive=True
        )
        return [
            info.path.removeprefix(f"{self.path}/")
            for info in self.files.get_file_info(below)
            if info.is_file
        ]

    def contents(self, folder=""):
        return {
            name: self.files.open_input_file(f"{self.path}/{name}").read()
            for name in self.names(folder)
        }

    def run(self, name="r"):
        """A copy of a run, with only its committed checkpoints."""
        shutil.rmtree(self.yard.folder / "copy", ignore_errors=True)
        files = self.contents(name)
        for path, data in files.items():
            if "checkpoints" not in path or f"{path.rpartition('/')[0]}/manifest.json" in files:
                self.yard.write(f"copy/{path}", data)
        return Run(self.yard.folder / "copy" / name)

    def empty_disk(self):
        shutil.rmtree(self.yard.folder / ".cache", ignore_errors=True)


@pytest.fixture
def bucket(yard, s3_port):
    with Relay(s3_port) as relay:
        yield Bucket(yard, s3_port, relay)
        relay.shutdown()
