"""Real public traces, downloaded at pinned checksums, through the studies that read them."""
