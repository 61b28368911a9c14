"""The saved model, and the scoring of new rows."""
