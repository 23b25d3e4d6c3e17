# Blackwell, up to eight GPUs in each confidential VM. Ships today.
# Protects PCIe with bounce buffers and NVLink inline. Loses in-switch reduction and GPUDirect RDMA.
name: blackwell_mpt
mode: blackwell_mpt
idle_sms: false
pipelined: false
secure_collectives: false
