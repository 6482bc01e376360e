"""The data as it is stored: its summary, its duplicates, its packed form and its products."""
