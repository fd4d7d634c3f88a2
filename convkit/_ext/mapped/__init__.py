"""The drivers that build CNTK's maps, and that convolve and pool on them."""
