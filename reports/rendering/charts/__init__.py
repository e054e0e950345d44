"""The stages of a chart: rows become series, series become a plot, and a plot becomes an image."""
