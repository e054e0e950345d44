"""PDF documents: `markup` parses HTML into elements, `layout` arranges them on pages, and `engine` writes the file."""
