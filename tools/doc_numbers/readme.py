"""The README's first answer, which is quick enough to work out afresh."""

from rackcast.pipeline.commands.estimate import estimate
from rackcast.pipeline.estimate_display import headlines
from tools.doc_numbers import DocNumbers, Reference
from tools.doc_numbers.examples import JOB

LINES_SHOWN = 5


def numbers(_reference: Reference) -> DocNumbers:
    result = estimate(*JOB.split())
    assert isinstance(result, dict), "the question is no sweep"
    shown = list(headlines(result).items())[:LINES_SHOWN]
    answer = "".join(f"  {name:<14}{value:>52}\n" for name, value in shown)
    return {"first_estimate": f"```console\n$ rackcast estimate {JOB}\n{answer}  ...\n```"}
