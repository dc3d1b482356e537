"""probekit's LightningModules and DataModules, for your own Trainer. See docs/lightning.md."""

from probekit.elicitation.steering import QuestionDataModule, SteeringModule

__all__ = ["QuestionDataModule", "SteeringModule"]
