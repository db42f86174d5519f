"""Where a buffer's state can go: snapshots, mapped folders, copies and other processes."""
