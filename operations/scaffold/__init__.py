"""The starter project, its sample data, a local SMTP inbox, and the demo that combines them."""
