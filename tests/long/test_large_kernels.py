"""It needs 14 GB of memory, and the simulator takes a quarter of an hour."""

from tests.gpu.kernels.probes import ONE_STEP, assert_reach
from tests.harness import SIMULATED


def test_the_kernels_reach_beyond_two_billion_elements(yard):
    words = [*ONE_STEP, "callback.kernels.use=kernel_reach"]
    assert_reach(yard.train(*words, env=SIMULATED, seconds=3600))
