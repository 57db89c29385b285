"""The tuning log and the stored models."""
