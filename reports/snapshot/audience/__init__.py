"""Who gets a mail from a snapshot: subscribers' choices, schedules, conditions, addresses and owners."""
