#!/bin/bash
# Any probekit command on two nodes of eight GPUs. From a folder that the nodes share:
#   sbatch examples/cluster/slurm.sbatch train qwen3-8b --strategy fsdp
# A job that is requeued, or submitted again with other numbers, resumes.
#SBATCH --job-name=probekit
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=04:00:00
#SBATCH --requeue

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# One task a node; torchrun starts a rank for each GPU.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
  --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first:29500" \
  --no-python probekit "$@"
