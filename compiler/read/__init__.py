"""Reading: from chunks of text to the syntax tree of each statement."""
