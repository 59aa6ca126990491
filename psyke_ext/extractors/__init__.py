"""The extraction methods."""
