"""The general study: one command's answer at every point of any sweep."""
