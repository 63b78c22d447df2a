"""Parse numbers and dates from strings."""
