study: traces
description: >-
  The Kineto, Nsight and Chakra traces in inputs.dir, summarised and replayed. Without any, a simulated
  training step stands in.
params:
  what_ifs:
    - replay.host_speedup=2
    - replay.kernel_speedup=2
    - replay.free_communication=true
    - replay.link_rate=0.5
    - replay.straggler_rank=0
    - hardware=h200_sxm
    - hardware=b200
  simulated_step:
    - model=llama3_70b
    - topology.gpus=64
    - workload.global_batch=32
    - plan.tp=4
    - plan.pp=4
    - plan.micro_batch=2
