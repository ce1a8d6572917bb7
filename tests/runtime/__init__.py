"""The workspace and predictors."""
