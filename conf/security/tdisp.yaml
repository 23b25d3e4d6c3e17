# Trusted devices: inline ciphers on PCIe, NVLink and the NIC. A projection.
# Protects every link, with no bounce buffer. Loses in-switch reduction.
name: tdisp
mode: tdisp
idle_sms: false
pipelined: false
secure_collectives: false
