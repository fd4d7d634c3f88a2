"""What every driver shares: threads, boxes, padding, staging, scratch and the caches."""
