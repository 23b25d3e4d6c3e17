# As io-tech.fi reports it.
defaults: [v100_sxm, _self_]
name: v100_pcie
dense_bf16_tflops: 112
boost_clock_mhz: 1380
tdp_w: 250
scaleup_kind: pcie
scaleup_gb_per_s: 16
min_power_limit_w: 100  # smi_queries
idle_power_w: 25  # smi_queries
max_clock_mhz: 1380  # smi_queries
slowdown_temperature_c: 87  # smi_queries
cooler: card  # assumed: passive cards side by side
thermal_c_per_w: 0.19  # derived from loaded_temperatures.csv
