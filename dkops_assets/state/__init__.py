"""What each flow has consumed, and the order of steps that keeps it in line with the table."""
