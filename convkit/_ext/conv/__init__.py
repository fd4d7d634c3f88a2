"""The drivers of the convolutions."""
