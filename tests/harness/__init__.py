"""Stand-ins for Lambda and SQS, and real servers on loopback, for tests and benchmarks."""
