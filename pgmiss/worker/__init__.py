"""The work of training and refreshing, wherever it runs."""
