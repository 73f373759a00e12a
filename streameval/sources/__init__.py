"""Files, pipes and Kafka topics, read as batches of rows that a monitor takes."""
