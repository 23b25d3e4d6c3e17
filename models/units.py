"""Unit conversions. GB is 1e9 bytes and GiB is 2^30."""

GB = 1e9
MIB = 2**20
GIB = 2**30
MEGA = 1e6
BILLION = 1e9
TERA = 1e12
US = 1e-6
MS = 1e-3
HOUR_S = 3600
DAY_S = 86_400
BYTES_PER_S_PER_GBPS = 1e9 / 8
