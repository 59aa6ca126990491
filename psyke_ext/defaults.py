"""Default values that the library and the command's help share. This module imports nothing, so help starts fast."""

DEFAULT_MAX_RULES = 8
