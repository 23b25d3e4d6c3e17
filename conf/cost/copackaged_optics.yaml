# All assumed: ports four times as fast as today's at twice the price, with the optics inside the package.
defaults: [default, _self_]
name: copackaged_optics
port_gbps: 1600
switch_port_usd: 1125
switch_port_w: 15
nic_port_usd: 1500
nic_port_w: 30
optic_usd: 400
optic_w: 8
