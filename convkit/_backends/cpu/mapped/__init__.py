"""Plans for `convkit.mapped`."""
