"""Device descriptions, as plain data."""
