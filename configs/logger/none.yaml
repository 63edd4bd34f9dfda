# The run folder still gets metrics.jsonl.
{}
