"""Methods that try to draw hidden skill out of a model. Each is a `Method`, in a file of its own."""
