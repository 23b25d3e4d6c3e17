# The GPU seals and opens every hop with AES-GCM. A projection.
# Protects PCIe, NVLink and the network. Loses in-switch reduction.
name: link_gcm
mode: link_gcm
idle_sms: false
pipelined: false
secure_collectives: false
