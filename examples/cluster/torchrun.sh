#!/bin/sh
# Any probekit command on every GPU of this machine:
#   examples/cluster/torchrun.sh audit --model MODEL --data DATA
# On several machines, run it on each, in a folder that they share, with NODE_RANK counting from 0:
#   NODES=2 NODE_RANK=0 MASTER_ADDR=first-machine examples/cluster/torchrun.sh train qwen3-8b
# With no GPU, set RANKS to the number of processes.
exec torchrun \
  --nnodes "${NODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "${RANKS:-gpu}" \
  --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${MASTER_PORT:-29500}" \
  --no-python probekit "$@"
