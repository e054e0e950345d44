"""Package data: the built-in mail templates, the web pages and the starter project."""
