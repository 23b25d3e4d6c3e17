"""Request-level simulation of LLM serving: engine, memory tiers, placement and migration."""
