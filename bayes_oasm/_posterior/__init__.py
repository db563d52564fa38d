"""A history of answers, fitted again for inspection."""
