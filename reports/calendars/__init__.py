"""What a report says about its calendar: its settings, its holidays and its list of periods."""
