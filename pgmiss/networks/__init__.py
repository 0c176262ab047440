"""multimodal_gru's torch code. Importing any of it imports torch."""
