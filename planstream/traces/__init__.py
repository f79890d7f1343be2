"""A run as one JSON document, and as a page that shows it."""
