"""Building the MIME message of a delivery."""
