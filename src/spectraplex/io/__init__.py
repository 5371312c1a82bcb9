"""Table and array files, and atomic writes."""
