"""Loading of templates: the template set, its locales and styles, and static analysis."""
