"""`audit`: the margins of a policy in physical units, set against what real machines have."""
