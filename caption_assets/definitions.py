"""The code location: `dagster dev -m caption_assets.definitions`."""

import dagster as dg

from caption_assets.orchestration.build import build_defs

# Each run has one step, so a process for the step would only add seconds to its start.
defs = dg.Definitions.merge(build_defs(), dg.Definitions(executor=dg.in_process_executor))
