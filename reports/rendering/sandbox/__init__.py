"""The Jinja sandbox: its environment, operators, escaping and code generator."""
