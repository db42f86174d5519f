"""`EpisodeStore`'s methods. Each checks its arguments, and hands the work to one transaction."""
