"""JSON graphs that are often mistaken for timed traces. They are recognised so as to say what to bring."""

import re
from pathlib import Path

from rackcast.models.errors import InputError
from rackcast.traces.reading import Format, Probe, Reading

_HOST_TRACE = re.compile(r'\s*\{(?=[^\[]*"schema"\s*:).{0,2000}?"nodes"\s*:\s*\[', re.DOTALL)
_CHAKRA_DUMP = re.compile(r'\s*\{.{0,4000}?\}\s*\{.{0,4000}?"type"\s*:\s*"[A-Z_]+_NODE"', re.DOTALL)


def _recognise(probe: Probe) -> bool:
    start = probe.text[:8192]
    return bool(_HOST_TRACE.match(start) or _CHAKRA_DUMP.match(start))


def _refuse(path: Path) -> Reading:
    if _CHAKRA_DUMP.match(Probe(path).text[:8192]):
        raise InputError(
            f"{path} is a JSON dump of a Chakra trace. Bring the .et file that it was made from."
        )
    raise InputError(
        f"{path} is a PyTorch host execution trace, which has no durations. Bring the Kineto trace of the "
        "same run (torch.profiler's export_chrome_trace), or the Chakra .et file that links the two."
    )


FORMAT = Format("host_trace", "PyTorch host execution trace (no durations)", _recognise, _refuse, priority=4)
