# Hopper protected PCIe, eight GPUs in each confidential VM. Ships today.
# Protects PCIe with bounce buffers; NVLink is not encrypted. Loses GPUDirect RDMA.
name: hopper_ppcie
mode: hopper_ppcie
idle_sms: false
pipelined: false
secure_collectives: false
