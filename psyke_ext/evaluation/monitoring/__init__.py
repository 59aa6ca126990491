"""Drift monitoring of a theory on new rows. The entry point is `drift.monitor`."""
