"""Finding subscribers: by the address or id of their deliveries, and by name in the directory."""
