#!/bin/bash
# One worker of `caption-assets slurm submit`, which passes the arguments and every sbatch option.
python=$1 store=$2 name=$3 folder=$4 workers=$5 drain_seconds=$6 shared_home=$7

# Slurm sends USR1 to this shell alone, before the time limit. It sends TERM to every process of
# the job, and the shell must outlast the run, which is then committing its last rows.
# Substitute commands with backticks: bash 5.2 loses a signal that comes while it parses the other form.
trap 'ending=${ending:-$SECONDS}' USR1
trap 'stopped=1' TERM
ending='' stopped=''

if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
  worker=worker-$SLURM_ARRAY_TASK_ID share=$SLURM_ARRAY_TASK_ID/$workers
  # The last task's SLURM_JOB_ID is that of the whole array.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
else
  worker=sweeper share=0/1 job=$SLURM_JOB_ID
fi
echo "$worker is job $job on `hostname`, start $((${SLURM_RESTART_COUNT:-0} + 1)), at `date`."
echo "$job" >"$folder/$worker.unfinished"

# SQLite's locks are not safe on a shared disk. The cache stays, for this node's next worker.
scratch=${CAPTION_ASSETS_SCRATCH:-${SLURM_TMPDIR:-/tmp}}/caption-assets-$UID
mkdir -p -m 700 "$scratch"
if [ -L "$scratch" ] || [ ! -O "$scratch" ] || ! own_home=`mktemp -d "$scratch/dagster.XXXXXX"`; then
  echo "Error: Cannot use $scratch. Set CAPTION_ASSETS_SCRATCH to a folder on the node's own disk."
  exit 1
fi
trap 'rm -rf "$own_home"' EXIT
export CAPTION_ASSETS_CACHE=$scratch/cache DAGSTER_HOME=${shared_home:-$own_home}

"$python" -m caption_assets run --store "$store" --worker "$share" --name "$name" &
run=$!
while kill -0 "$run" 2>/dev/null; do
  # A run that is still starting dies of USR1, with nothing to lose. One that drains too slowly
  # gets TERM, so that there is time to requeue.
  if [ -n "$ending" ] && [ -z "$stopped" ]; then
    if [ -z "${sent:-}" ]; then
      kill -USR1 "$run" && sent=USR1
    elif [ "$sent" = USR1 ] && ((SECONDS - ending > drain_seconds)); then
      kill -TERM "$run" && sent=TERM
    fi
  fi
  sleep 1
done
wait "$run"
status=$?
if [ -n "$stopped" ]; then
  echo "Slurm stopped $worker. Every finished row is saved."
  exit 143
fi
"$python" -m caption_assets.slurm.epilogue "$store" "$name" "$folder" "$worker" "$job" "$status"
