"""How quickly the service answers with a million trials stored."""
