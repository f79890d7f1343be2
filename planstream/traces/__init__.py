"""Traces, which show what a run did: as one JSON document, as a web page, as logs and as spans."""
