"""The section that sets the simulator beside the analytical model and the measured runs."""

from rackcast.pipeline.studies.validation.errors import headline
from rackcast.pipeline.studies.validation.simulated_figures import draw_side_by_side
from rackcast.pipeline.studies.validation.simulated_runs import (
    AGREEMENT,
    DISAGREEMENTS,
    SIMULATED_RUNS,
    in_sample_error,
    run_shards,
    simulate_runs,
)
from rackcast.pipeline.workflow.study import Figure, Finding, Section, Step, Tables


def findings(tables: Tables) -> list[Finding]:
    runs, apart = tables[SIMULATED_RUNS.name], tables[DISAGREEMENTS.name]
    strict = headline(runs)
    analytical, simulated = in_sample_error(strict, "analytical"), in_sample_error(strict, "simulated")
    agreement = (
        f"The simulator and the analytical model agree within {AGREEMENT:.0%} on {len(runs) - len(apart)} of "
        f"{len(runs)} measured H100 and H200 runs, and differ by "
        f"{runs['difference'].abs().mean():.1%} on average."
    )
    accuracy = (
        f"On the {len(strict)} strict runs, which the calibration was fitted to, the simulator is "
        f"{simulated:.1%} from the measurement on average and the analytical model {analytical:.1%}."
    )
    return [Finding(agreement, "simulated", headline=True), Finding(accuracy, "measured and modelled")]


SECTION = Section(
    "Simulated, analytical and measured",
    "Every measured H100 and H200 step is simulated, with the committed calibration for both models. That "
    "was fitted to these runs through the analytical model, so the errors in this section are in sample.",
    steps=(
        Step(
            "simulate_runs",
            "simulated_runs",
            simulate_runs,
            (SIMULATED_RUNS, DISAGREEMENTS),
            shards=run_shards,
            uses=(),
        ),
    ),
    figures=(
        Figure(
            "simulated_runs",
            "Simulated, analytical and measured step time",
            f"One mark for each run. The guides on the right are at {AGREEMENT:.0%}.",
            "measured and modelled",
            SIMULATED_RUNS,
            draw_side_by_side,
        ),
    ),
    shows=(DISAGREEMENTS,),
    findings=findings,
)
