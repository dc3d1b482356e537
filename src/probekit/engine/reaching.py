"""Whether the Hub can be reached. Where it cannot, the libraries retry every file, for minutes in all."""

from huggingface_hub import get_hf_file_metadata, hf_hub_url, is_offline_mode
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from probekit.progress import say

_TRIES = 2


def hub_answers(model: str) -> bool:
    """A refusal is an answer too, which the download that follows will explain."""
    if is_offline_mode():
        return False
    for _ in range(_TRIES):
        try:
            get_hf_file_metadata(hf_hub_url(model, "config.json"))
        except (HfHubHTTPError, HFValidationError):
            return True
        except Exception:  # The transport's errors, whose library changes with huggingface_hub's version.
            continue
        return True
    say(f"The Hugging Face Hub cannot be reached, so {model} is looked for in the local cache.")
    return False
