"""What a destination receives in place of a mail, built from the same frozen data and the same rendering."""
