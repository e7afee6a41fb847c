"""What every call into a user's code shares: its errors, and the lock on Python's generators."""

import contextlib
import threading
import traceback
from collections.abc import Iterator

# `random` and NumPy each have one generator, which is seeded anew for every call.
one_at_a_time = threading.Lock()


class Misuse(Exception):
    """Needs no traceback."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Misuse:
        raise
    except BaseException as error:
        report = traceback.TracebackException.from_exception(error)
        ours = ("trainyard_stages.py", "trainyard_blocks.py", "trainyard_calls.py", "contextlib.py")
        report.stack[:] = [frame for frame in report.stack if not frame.filename.endswith(ours)]
        raise Misuse("".join(report.format()).rstrip()) from None
