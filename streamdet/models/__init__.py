"""The networks, their scores, their training and the model file."""
