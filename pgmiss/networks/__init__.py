"""The torch code of multimodal_gru and lstm. Importing any of it imports torch."""
