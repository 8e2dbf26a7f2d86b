"""Where rows come from: folders, archives and tables, on a disk, in a bucket or on the web.

`listing.list_source` finds a source's shards, and `shards.open_shard` reads the rows of one.
"""
