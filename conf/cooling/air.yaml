# ASSUMED, not measured: a dense air-cooled server in a warm aisle. The logged GPUs never pass 67 C, so no
# measurement covers the thermal throttling that this preset can produce.
name: air
inlet_c: 27  # the top of ASHRAE's recommended range
heat_sink_scale: 2.0  # assumed: half the airflow of the logged machines
exhaust_scale: 2.0  # the same halved airflow
resistance_spread: 0.05  # assumed
power_spread: 0.03  # assumed
