"""The HTML report, the manifest and the index of results."""
