"""What a subscriber can do through the public port: change subscriptions, open past mails, and download files."""
