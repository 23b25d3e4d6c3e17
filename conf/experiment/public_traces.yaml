study: public_traces
description: >-
  Real traces that others have published. Files are downloaded once and checked against pinned checksums,
  or taken from inputs.mirror.
params:
  traces:
    - kineto/nanogpt_h100_dp8
    - kineto/nanogpt_h100_dp8_base
    - kineto/megatron_a100_tp8
    - kineto/megatron_v100_tp2
    - kineto/dlrm_v100_8  # has no address of its own, so it is read only from a mirror
    - kineto/hta_a100_ddp2
    - kineto/tracelens_mi300x_resnet
    - nsys/mfu_2gpu_before.sqlite
    - chakra/megatron_v100_tp2
  what_ifs:
    - replay.host_speedup=2
    - replay.kernel_speedup=2
    - replay.free_communication=true
    - replay.link_rate=0.5
    - replay.straggler_rank=0
    - hardware=h200_sxm
    - hardware=b200
    - topology.gpus=64
