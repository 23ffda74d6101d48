"""Where attempts are stored."""
