"""Where journals are kept. Everything here blocks, and is called on a thread."""
