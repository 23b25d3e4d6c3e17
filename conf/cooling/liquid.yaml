# ASSUMED, not measured: cold plates fed in parallel with warm water.
name: liquid
inlet_c: 30
heat_sink_scale: 0.5
exhaust_scale: 0.0
resistance_spread: 0.05
power_spread: 0.03
