"""The pipelines of the commands, which turn a table into immutable results, and the saved model."""
