#!/bin/bash
# Runs the nightly suite between the nodes of an allocation:  sbatch --nodes 64 nightly.sbatch [DIR]
#SBATCH --job-name=verbstress
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=04:00:00
# A node that dies should cost only its own pairs.
#SBATCH --no-kill
# The signal has verbstress stop cleanly and keep its results before the time limit.
#SBATCH --signal=B:INT@120
# Use the nodes' own memlock limit, and not that of the login node.
#SBATCH --propagate=NONE

exec verbstress run nightly --launch slurm --out "${1:-$HOME/verbstress-runs}"
