"""What each consumer runs: data files, and their reader and writer."""
