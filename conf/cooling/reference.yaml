# Each GPU's own cooler, at the inlet of the logged H100 machines. No GPU throttles for heat, and all are
# alike, because the validated step times already include the differences between real chips.
name: reference
inlet_c: 20
heat_sink_scale: 1.0
exhaust_scale: 1.0
resistance_spread: 0.0
power_spread: 0.0
