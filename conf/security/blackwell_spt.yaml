# Blackwell, one GPU in each confidential VM. Ships today.
# Protects PCIe with bounce buffers. Loses NVLink, in-switch reduction and GPUDirect RDMA.
name: blackwell_spt
mode: blackwell_spt
idle_sms: false
pipelined: false
secure_collectives: false
