"""Multiple imputation: draws, and pooling the estimates that come from them."""
