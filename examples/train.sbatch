#!/usr/bin/env bash
# Trains on 2 hosts of 4 GPUs, and goes on in a new job whenever the time limit ends one.
#
# usage: sbatch examples/train.sbatch PIPELINE [OPTIONS]
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# Five minutes before the limit, Slurm sends SIGUSR1 to the ranks. They save, and exit with 138.
srun --gpu-bind=none --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "${TRAINYARD:-build/bin/trainyard}" run "$@"
status=$?

# The same command finds the run folder again, and resumes from that checkpoint.
if ((status == 138)); then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
