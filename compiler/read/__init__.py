"""The reading stage turns chunks of streamed text into the syntax tree of each statement."""
