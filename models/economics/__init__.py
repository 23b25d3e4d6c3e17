"""What a cluster costs to own, and what failures take from a training run."""
