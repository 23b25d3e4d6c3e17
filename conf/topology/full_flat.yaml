# An optical fabric that scales out at the scale-up rate, with no oversubscription.
name: full_flat
kind: full_flat
gpus: 8
gpus_per_node: null
scaleup_domain: null
nic_gbps_per_gpu: null
oversubscription: 1
fabric: infiniband
