"""Declares the co-design study."""

from rackcast.pipeline.studies.codesign import figures, findings, jobs, searches, tables
from rackcast.pipeline.studies.codesign.compare import compare
from rackcast.pipeline.studies.codesign.params import CodesignParams
from rackcast.pipeline.workflow.study import Section, Study

SECTIONS = (
    Section(
        "Two-tier against FullFlat",
        "Every fabric joins the same GPUs, and the batch stays fixed as the cluster grows.",
        steps=(searches.search, searches.price, compare),
        figures=(figures.scaling,),
        findings=findings.scaling,
    ),
    Section("Scale-up domain and bandwidth", figures=(figures.network,), findings=findings.network),
    Section("FLOPS and HBM", figures=(figures.gpu,), findings=findings.gpu),
    Section("Overlap and in-network collectives", figures=(figures.features,), findings=findings.features),
    Section("Near-best plans", figures=(figures.near_best,), findings=findings.near_best),
    Section(
        "Cost and roadmap",
        "Most prices are assumed. Future parts are priced at today's rates for a FLOP, byte and port.",
        figures=(figures.systems, figures.roadmap),
        shows=(tables.ROADMAP,),
        findings=findings.money,
    ),
    Section(
        "Which upgrade pays for which job",
        "Current models with dropless routing, each in the best plan of every job. The jobs' sizes are "
        "assumed. Serving is the mean load within its targets, in closed form, with no room for bursts. "
        "More HBM can slow RL a little: a sleeping engine has more KV cache to unmap and map again.",
        steps=(jobs.run_jobs, jobs.price_jobs),
        figures=(figures.job_roadmap,),
        findings=findings.jobs,
    ),
    Section(
        "Beside Calculon-MoE",
        "These are cross-checks, not targets. Its search has no context parallelism, FSDP or all-to-all "
        "overlap, and its code has no cost model.",
        shows=(tables.CLAIMS,),
    ),
)
STUDY = Study(
    "Datacenter co-design",
    SECTIONS,
    honours=(
        *("cost", "cost.*", "workload.*", "software", "software.*", "calibration", "seed"),
        *("plan.offload", "plan.schedule", "plan.recompute", "plan.zero_stage", "plan.cp", "plan.vpp"),
        *("topology.oversubscription", "topology.switch_radix", "topology.fabric", "cooling", "cooling.*"),
        *("topology.pod_gpus", "topology.spine_oversubscription"),
    ),
    params=CodesignParams,
)
