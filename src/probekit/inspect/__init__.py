"""The detectors and saved probes as Inspect scorers, and a task that runs a detector over recorded transcripts.

Inspect imports this for every command, so torch is imported only once something is scored.
"""

from probekit.inspect.probe_scorer import probe
from probekit.inspect.scorers import abantes, ampyx, plain, polypheides
from probekit.inspect.tasks import detect

__all__ = ["abantes", "ampyx", "detect", "plain", "polypheides", "probe"]
