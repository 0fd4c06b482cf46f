"""A diagnostic of training: small groups whose losses swing against each other."""
