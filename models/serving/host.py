"""What a confidential VM adds to an engine's step: every launch and copy costs more, and copies block."""

from rackcast.models.security.terms import Terms
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import MS

# Outside the graph of a decode step, after vLLM's V1 model runner. Its inputs take 7 copies and 11 kernels,
# and the tokens come back in one copy. Assumed: 3 of each for attention's metadata, and 9 kernels to sample.
INPUT_COPIES, INPUT_LAUNCHES = 10, 14
SAMPLING_COPIES, SAMPLING_LAUNCHES = 1, 9


def _overheads_s(terms: Terms, copies: int, launches: int) -> float:
    return terms.graph_step_added_s + copies * terms.copy_added_s + launches * terms.launch_added_s


def step_added_s(scenario: Scenario) -> float:
    """On one stage. A copy waits for the GPU's queue, so the host can't prepare a step during the last."""
    terms = Terms.of(scenario)
    if scenario.serving_policy.one_graph_per_step:
        return terms.graph_step_added_s
    overheads_s = _overheads_s(terms, INPUT_COPIES + SAMPLING_COPIES, INPUT_LAUNCHES + SAMPLING_LAUNCHES)
    software = scenario.software
    return overheads_s + terms.copies_block * software.async_scheduling * software.blocked_host_ms * MS


def guess_added_s(scenario: Scenario) -> float:
    """Each pass of a draft is another graph, with its own sampling."""
    terms = Terms.of(scenario)
    if scenario.serving_policy.one_graph_per_step:
        return terms.graph_step_added_s
    return _overheads_s(terms, SAMPLING_COPIES, SAMPLING_LAUNCHES)
