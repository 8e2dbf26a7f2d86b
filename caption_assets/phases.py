"""Keeps the rows on an event loop in step, which makes each of them cheaper.

A row alternates between Python code and work on its picture's bytes, and each drives the other out
of the processor's caches. A row that awaits `end_phase()` lets all the rows that are ready finish
the same phase first, so that one stretch of code runs many times while it is in the cache.
"""

import asyncio
import functools

end_phase = functools.partial(asyncio.sleep, 0)
