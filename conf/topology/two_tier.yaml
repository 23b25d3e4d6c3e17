# Scale-up domains, joined by a leaf-and-spine network with whole servers under each leaf.
name: two_tier
kind: two_tier
gpus: 8
gpus_per_node: null
scaleup_domain: null
nic_gbps_per_gpu: 400
oversubscription: 1
fabric: infiniband
