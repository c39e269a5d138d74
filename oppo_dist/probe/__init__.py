"""`oppo-dist probe` measures a bonus on recorded random play, without training a policy."""
