"""What every plan has in common: the mails that it sends, its later consequences, and a fingerprint of both."""
