"""Memory beyond a replica's own GPUs: links, leases, offloaded weights, parked KV and migration."""
