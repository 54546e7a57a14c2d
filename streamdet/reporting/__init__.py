"""What people look at: the HTML report, the status page and metrics."""
