"""What the jobs that play episodes share: their base class, plan, rows, result, report and replay."""
