version: 1
description: A Slurm job
detect:
  - variable: SLURM_JOB_ID
