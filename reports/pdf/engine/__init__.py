"""Text shaping, drawing and the PDF file format. Nothing here knows what a report is."""
