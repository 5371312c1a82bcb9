"""The experiments of the two papers, through the public API."""
