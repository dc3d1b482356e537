"""Model organisms: their teachers, training examples, LoRA training and lock certificates."""
