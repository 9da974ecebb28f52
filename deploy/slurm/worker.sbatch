#!/bin/sh
# Runs one clfleet worker as a Slurm job. See docs/fleet.md, which also says how
# `worker --slurm-workers` submits such jobs by itself.
#
#   sbatch --array=1-8 --gpus=1 worker.sbatch [WORKER-FLAG...]
#
#SBATCH --job-name=clfleet
#SBATCH --time=4:00:00
#
# Five minutes before its time limit the worker stops taking batches. B: sends
# the signal to it alone, since it needs its executors to finish those in hand.
#SBATCH --signal=B:TERM@300
set -eu

# These are the login node's, and sbatch passes on every variable.
unset CLFLEET_LISTEN CLFLEET_SLURM_WORKERS CLFLEET_SLURM_OPTION

if [ -z "${NATS_URL:-}${CLFLEET_SERVER:-}" ]; then
    export CLFLEET_JOIN="${CLFLEET_JOIN:-${CLFLEET_HOME:-${XDG_STATE_HOME:-$HOME/.local/state}/clfleet}/join.json}"
fi
export CLFLEET_QUEUE="${CLFLEET_QUEUE:-slurm}"
export CLFLEET_EXIT_WHEN_IDLE="${CLFLEET_EXIT_WHEN_IDLE:-2m}"

exec worker "$@"
