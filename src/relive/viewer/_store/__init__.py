"""What the viewer shows of an `EpisodeStore`."""
