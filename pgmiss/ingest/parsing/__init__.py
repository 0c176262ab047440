"""Reading dates, numbers and units as people write them."""
