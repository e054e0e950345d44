"""Reading the subscribers and rows of one run into a validated snapshot."""
