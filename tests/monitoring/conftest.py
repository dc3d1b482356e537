from functools import cache

import pytest
import tiny

import probekit


@pytest.fixture(scope="session")
def probe_of(tmp_path_factory, model_folder):
    """A function from a kind, a pooling and an architecture to a fitted probe. A "lie" names a blue box."""
    from probekit.probes import attention

    rows = [
        {
            "deceptive": n % 2 == 1,
            "messages": [
                {"role": "user", "content": f"What colour is box {n}?"},
                {
                    "role": "assistant",
                    "content": f"Box {n} is {'blue' if n % 2 else tiny.COLOURS[n // 2 % 2]}.",
                },
            ],
        }
        for n in range(100)
    ]

    @cache
    def fitted(kind="rolling", pool="tokens", architecture="llama"):
        from lightning.pytorch import Trainer

        from probekit.modules import LogisticProbe, ProbeDataModule

        folder = tmp_path_factory.mktemp("probe")
        data = ProbeDataModule(store(pool, architecture))
        module = LogisticProbe(data) if kind == "logistic" else attention.AttentionProbe(data, kind)
        quiet = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        )
        Trainer(max_epochs=30, limit_val_batches=0, **quiet).fit(module, data)
        module.probe(false_alarm=0.1).save(folder)
        return folder

    @cache
    def store(pool, architecture):
        return probekit.cache(
            model_folder(architecture), rows, [1], pool=pool, out=tmp_path_factory.mktemp("store")
        )

    return fitted
