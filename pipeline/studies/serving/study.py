"""How few GPUs serve many models, when memory that one leaves idle can be lent to another."""

from rackcast.pipeline.studies.serving import (
    colocation,
    feature_report,
    figures,
    findings,
    lending,
    losses,
    policies,
    public,
    techniques,
)
from rackcast.pipeline.studies.serving import tables as t
from rackcast.pipeline.studies.serving.params import ServingParams
from rackcast.pipeline.studies.serving.secured import secure_offloading
from rackcast.pipeline.workflow.study import Figure, Section, Study

FLEETS = Section(
    "The fewest GPUs",
    "Each tenant gets the tensor parallelism and replicas that it needs, and the cluster shrinks until one "
    "misses its targets. Offloading is modelled: no measured run of it was available. peer_offload is "
    "DynamoServe-style, reconstructed from that paper's abstract.",
    steps=(policies.size_fleets, policies.price_fleets),
    figures=(
        Figure(
            "fewest_gpus",
            "The fewest GPUs that meet every tenant's targets",
            "For `workload.slo_attainment` of each tenant's requests, in every draw. A quiet tenant sends "
            "so few that one more late answer can cost GPUs, so sizes need not rise with the load.",
            "simulated",
            t.FLEETS,
            figures.draw_fleets,
        ),
    ),
    findings=findings.fleet_findings,
)
LOADS = Section(
    "Latency against load",
    "Every policy gets the same requests. With a GPU for each tenant, dedicated, static and elastic are the "
    "same; with fewer, dedicated leaves tenants out, and their requests count as missed.",
    steps=(policies.sweep_load,),
    figures=(
        Figure(
            "latency",
            "SLO attainment and tail latency against load",
            "Latencies are those of the requests that were served.",
            "simulated",
            t.LOADS,
            figures.draw_latency,
        ),
        Figure(
            "hardware",
            "SLO attainment on each GPU",
            "A GPU with more memory leaves less for lending to win.",
            "simulated",
            t.LOADS,
            figures.draw_hardware,
        ),
        Figure(
            "energy",
            "Energy per output token",
            "Idle GPUs count, until the last request ends. Policies that leave a tenant out are not shown.",
            "simulated",
            t.LOADS,
            figures.draw_energy,
        ),
    ),
    findings=findings.load_findings,
)
TECHNIQUES = Section(
    "What each technique does",
    steps=(techniques.follow_memory, techniques.ablate, techniques.shift_demand),
    figures=(
        Figure(
            "memory",
            "Where the memory is",
            "Stranded memory is idle, unwanted by its owner, and closed to others. Unmet demand is what "
            "waiting requests need.",
            "simulated",
            t.MEMORY,
            figures.draw_memory,
        ),
        Figure(
            "techniques",
            "Each technique's share of the gain",
            "Shapley values over all 16 combinations, from static shares placed in turn. Placement and "
            "migration are the two halves of the third technique.",
            "simulated",
            t.SHARES,
            figures.draw_shares,
        ),
        Figure(
            "shift",
            "A shift in demand",
            "The busier half of the tenants hands 80% of its requests to the quieter half, under "
            "peer_offload.",
            "simulated",
            t.SHIFT,
            figures.draw_shift,
        ),
    ),
    findings=findings.technique_findings,
)
LOSSES = Section(
    "Where offloading loses",
    "These cases are fixed, and run on H100s whatever the study's own cluster. Those with bursts are means "
    f"over {losses.DRAWS} draws of the traffic.",
    steps=(losses.find_losses,),
    figures=(
        Figure(
            "losses",
            "Offloading in cases built against it",
            "The table gives each case's setting.",
            "simulated",
            t.LOSSES,
            figures.draw_losses,
        ),
        Figure(
            "streaming",
            "The price of streaming weights to a small batch",
            "Llama-3 8B, one request at a time. Fetches are free only while they hide behind an iteration.",
            "simulated",
            t.STREAMING,
            figures.draw_streaming,
        ),
        Figure(
            "anchor",
            "Borrowed memory against real memory",
            "Llama-3 70B in fp8, 1000 tokens in and out. The borrowing run has no measurement.",
            "measured and modelled",
            t.ANCHOR,
            figures.draw_anchor,
        ),
    ),
    shows=(t.LOSSES,),
    findings=findings.loss_findings,
)
SECURITY = Section(
    "Offloading under confidential computing",
    "Every mode that ships encrypts the host path on a CPU core, and the single-GPU modes have no peer path. "
    "Lending between tenants also assumes that they share one confidential VM.",
    steps=(secure_offloading,),
    figures=(
        Figure(
            "security",
            "Offloading under each security mode",
            "Llama-3 70B beside a lightly used GPU; ten Llama-3 8B models on one GPU. A B200 gets the "
            "H100's memory.",
            "projected",
            t.SECURED,
            figures.draw_security,
        ),
    ),
    findings=findings.security_findings,
)

STUDY = Study(
    title="Serving: shared memory, pools, drafts and routing",
    sections=(
        *(FLEETS, LOADS, colocation.SECTION, TECHNIQUES, lending.SECTION, LOSSES, SECURITY),
        *(feature_report.SECTION, *public.SECTIONS),
    ),
    honours=(
        *("inputs.dir", "calibration", "software", "topology", "cooling", "cost", "model"),
        *(f"{group}.*" for group in ("hardware", "topology", "workload", "cooling", "cost")),
        *(
            f"serving_policy.{key}"
            for key in ("token_budget", "max_sequences", "block_tokens", "memory_share", "router")
        ),
    ),
    params=ServingParams,
)
