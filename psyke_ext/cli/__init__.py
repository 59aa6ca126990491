"""The psyke-ext command."""
