"""The data as it is stored: its summary, its duplicates and its packed form."""
