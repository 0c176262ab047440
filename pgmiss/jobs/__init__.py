"""The work of train, refresh and evaluate, in whichever process it runs."""
