"""Steps the single environments of a `FallbackVectorEnv` in worker processes."""
