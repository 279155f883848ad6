"""A run folder to MLflow and back. MLflow is imported only when it is called."""
