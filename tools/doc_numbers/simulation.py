"""How well the simulator and replay agree with the formulas, with recordings and with each other."""

from tools.doc_numbers import DocNumbers, Reference


def numbers(reference: Reference) -> DocNumbers:
    gaps = reference("validation_simulated_runs")["difference"].abs()
    return {
        "simulator_mean_gap": f"{gaps.mean():.1%}",
        "simulator_worst_gap": f"{gaps.max():.1%}",
        "replay_worst_error": f"{reference('public_traces_replays')['worst_error'].max():.2%}",
        "what_if_worst_error": f"{reference('traces_what_if_checks')['error'].abs().max():.1%}",
    }
