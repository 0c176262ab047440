"""The torch code: arrays in, arrays out. Importing any of it imports torch."""
