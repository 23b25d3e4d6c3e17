"""Power, temperature and the clock governor."""
