"""Makes tools of those of other agent frameworks. A module here is imported when it is needed."""
