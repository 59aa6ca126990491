"""Scenario discovery: boxes with a high density of an outcome of interest. The entry point is `discover`."""
