"""The processes of `reportfan run`: their supervision, reloading and logging."""
