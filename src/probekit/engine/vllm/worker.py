"""The part of probekit that runs inside vLLM's worker processes."""

from typing import Any


class AdapterAudit:
    """vLLM mixes this into each worker, so that its methods can be called by name."""

    model_runner: Any

    def unused_lora_modules(self, lora_id: int) -> list[str]:
        """The modules of a loaded adapter that no layer will read. vLLM itself skips them in silence."""
        # vLLM has no public way to ask, so this repeats the look-up that it activates an adapter with.
        manager = self.model_runner.lora_manager._adapter_manager
        adapter = manager.get_adapter(lora_id)
        read = {id(manager._get_lora_layer_weights(adapter, name)) for name in manager.modules}
        return sorted(name for name, weights in adapter.loras.items() if id(weights) not in read)
