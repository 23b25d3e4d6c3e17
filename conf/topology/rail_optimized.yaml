# The same, with the n-th GPU of every server on the n-th rail of leaf switches.
name: rail_optimized
kind: rail_optimized
gpus: 8
gpus_per_node: null
scaleup_domain: null
nic_gbps_per_gpu: 400
oversubscription: 1
fabric: infiniband
