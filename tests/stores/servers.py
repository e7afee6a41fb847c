"""A real S3 server on loopback, and a relay before it that can misbehave."""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import threading
import time

from pyarrow import fs

KEY, SECRET = "test-key", "test-secret-7f3a"
# No library asks a cloud's metadata service.
ENVIRONMENT = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
ENVIRONMENT |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def seaweedfs(folder, host="127.0.0.1"):
    """Gives the port of its S3 server, which has the bucket `yard`."""
    identity = {"name": "tests", "actions": ["Admin", "Read", "Write", "List"]}
    identity["credentials"] = [{"accessKey": KEY, "secretKey": SECRET}]
    folder.mkdir(exist_ok=True)
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    command = ["weed", "server", "-s3", f"-ip={host}", "-dir=.", "-s3.config=s3.json"]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"]
    command += ["-volume.max=64", "-volume.minFreeSpace=0", "-master.raftHashicorp"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                files = client(ports[0], host)
                files.create_dir("yard")
                with files.open_output_stream("yard/ready") as stream:
                    stream.write(b"yes")
                break
            except OSError:
                assert server.poll() is None and time.monotonic() < deadline, (
                    folder / "log"
                ).read_text()
                time.sleep(0.2)
        yield ports[0]
    finally:
        server.kill()
        server.wait()


def client(port, host="127.0.0.1"):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"http://{host}:{port}",
        allow_bucket_creation=True,
        request_timeout=60,
        retry_strategy=fs.AwsStandardS3RetryStrategy(3),
    )


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes on to a port. It drops a connection if `breaks` is true of what is sent."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.port = target, self.server_address[1]
        self.breaks = lambda sent: False
        self.received = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request, client_address):
        pass

    def finish_request(self, request, client_address):
        with socket.create_connection(("127.0.0.1", self.target)) as server:
            for end in (request, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

            def answer():
                with contextlib.suppress(OSError):
                    while piece := server.recv(1 << 20):
                        self.received += len(piece)
                        request.sendall(piece)

            threading.Thread(target=answer, daemon=True).start()
            while (piece := request.recv(1 << 20)) and not self.breaks(piece):
                server.sendall(piece)
            server.shutdown(socket.SHUT_RDWR)
