"""Worker processes, where they run, and the watchdog."""
