"""Power, temperature and throttling in training, after Go et al. (MICRO 2025)."""
