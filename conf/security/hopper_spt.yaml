# Hopper, one GPU in each confidential VM. Ships today.
# Protects PCIe with bounce buffers. Loses NVLink, in-switch reduction and GPUDirect RDMA.
name: hopper_spt
mode: hopper_spt
idle_sms: false
pipelined: false
secure_collectives: false
