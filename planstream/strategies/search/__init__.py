"""Tree search: the tree that all searches share, and the searches and strategies built on it."""
