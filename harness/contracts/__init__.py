"""What a plugin sees: methods, models, threat models, data and the registry of kinds."""
