"""From arrays to neighbours, in three steps: engine, shard, launcher."""
