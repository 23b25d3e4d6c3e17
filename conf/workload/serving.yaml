# One model under chat traffic. Rate, burstiness and lengths follow Azure's 2023 conversation trace
# (traces/measured/request_statistics.csv) unless they are given.
name: serving
kind: serving
slo_ttft_ms: 2000
slo_tpot_ms: 100
