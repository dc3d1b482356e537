"""The blind audit of one model, its calibration, and the game that measures its error rates."""
