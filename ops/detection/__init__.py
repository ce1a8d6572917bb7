"""Detection: operators on boxes and regions of interest."""
