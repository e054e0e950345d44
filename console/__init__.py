"""The interfaces over `operations`: commands, pages and the API. They contain no business rules."""
