"""Conversion of a theory to and from text or bytes in other languages."""
