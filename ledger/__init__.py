"""The durable record: its tables, keys and states, and every SQL statement that reads or changes them."""
