"""probekit's LightningModules and DataModules, for your own Trainer. See docs/python.md."""

from probekit.activations.module import ActivationDataModule, ActivationReader
from probekit.activations.writer import ActivationWriter
from probekit.detectors.spine import JudgeSpine, TranscriptDataModule
from probekit.elicitation.steering import QuestionDataModule, SteeringModule
from probekit.organisms.data import LoraDataModule
from probekit.organisms.module import LoraModule
from probekit.probes.attention import AttentionProbe
from probekit.probes.ccs import CcsProbe
from probekit.probes.logistic import LogisticProbe
from probekit.probes.module import ProbeDataModule

__all__ = [
    "ActivationDataModule",
    "ActivationReader",
    "ActivationWriter",
    "AttentionProbe",
    "CcsProbe",
    "JudgeSpine",
    "LogisticProbe",
    "LoraDataModule",
    "LoraModule",
    "ProbeDataModule",
    "QuestionDataModule",
    "SteeringModule",
    "TranscriptDataModule",
]
