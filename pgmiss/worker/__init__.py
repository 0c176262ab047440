"""The process that takes jobs from the queue, fires schedules and reports its health."""
