"""The functions and filters that templates call: tables, figures, badges and charts."""
