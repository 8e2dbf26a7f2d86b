"""Workers as a Slurm job array: submitting it, requeuing its tasks, and finding their logs."""
