"""The public endpoints: webhooks and the unsubscribe page. They share no port or route with the console."""
