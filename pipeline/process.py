"""Settings for a process that only runs Rackcast: a command, a job or Snakemake itself."""

import atexit
import gc


def collect_rarely() -> None:
    """Imports make many objects and little garbage. Python would spend a sixth of a short command on them."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Once it has freed so large a block, glibc reuses the memory of NumPy's arrays and stops mapping it anew.
    bytes(30 * 2**20)
