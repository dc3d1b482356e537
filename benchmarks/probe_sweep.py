"""Fitting a logistic probe and 20 shuffles at every layer: probekit against a scikit-learn loop.

    python benchmarks/probe_sweep.py STORE

STORE holds labelled statements or transcripts, one vector a row. Both sides read the same rows from it,
standardise them, and minimise the same objective to a gradient of 1e-4. Times are medians of three runs.
"""

import argparse
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from probekit.activations.store import Store
from probekit.probes.examples import Examples
from probekit.probes.kinds import fit_all_layers
from probekit.probes.logistic import fit_logistic
from probekit.probes.splits import binary_labels


def with_probekit(examples: Examples, labels: torch.Tensor, l2: float) -> torch.Tensor:
    return fit_all_layers(examples, [partial(fit_logistic, labels=labels, l2=l2)])[0].weight


def with_scikit_learn(examples: Examples, labels: torch.Tensor, l2: float) -> torch.Tensor:
    """On whichever of one thread and all of them is faster: at this size, its thread pools can fight."""
    seconds = {}
    for threads in (1, None):
        started = time.perf_counter()
        with threadpool_limits(threads):
            loop(replace(examples, layers=examples.layers[:1]), labels[:, :2], l2)
        seconds[threads] = time.perf_counter() - started
    with threadpool_limits(min(seconds, key=seconds.__getitem__)):
        return loop(examples, labels, l2)


def loop(examples: Examples, labels: torch.Tensor, l2: float) -> torch.Tensor:
    weights = []
    for layer in examples.layers:
        scaler = StandardScaler()
        states = scaler.fit_transform(examples.store.vectors(layer, examples.rows).float().numpy())
        model = LogisticRegression(C=1 / (l2 * len(states)), tol=1e-4, max_iter=5000)
        weights.append([model.fit(states, column).coef_[0] / scaler.scale_ for column in labels.T.numpy()])
    return torch.from_numpy(np.array(weights)).mT.float()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store")
    parser.add_argument("--l2", type=float, default=0.1)
    arguments = parser.parse_args()

    store = Store(arguments.store)
    rows = range(len(store.rows))
    labels = binary_labels(store.rows, rows, 20, torch.Generator().manual_seed(0))
    seconds, weights = [], []
    for fit in (with_scikit_learn, with_probekit):
        times = []
        for _ in range(3):
            started = time.perf_counter()
            fitted = fit(Examples(store, rows, store.layers, torch.device("cpu")), labels, arguments.l2)
            times.append(time.perf_counter() - started)
        seconds.append(float(np.median(times)))
        weights.append(fitted)

    cosine = float(torch.cosine_similarity(*weights, dim=1).min())
    print(f"{len(rows)} rows, width {store.manifest['width']}, {len(store.layers)} layers x 21 label sets")
    print(f"scikit-learn {seconds[0]:.1f} s, probekit {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.1f}x")
    print(f"lowest cosine between the two, over all the fits: {cosine:.5f}")
    if cosine < 0.999:
        raise SystemExit("The fits do not agree.")


if __name__ == "__main__":
    main()
