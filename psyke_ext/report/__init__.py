"""The HTML report of a theory, and the plot of its decision regions."""
