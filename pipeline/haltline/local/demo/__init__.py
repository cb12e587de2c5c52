"""`haltline demo`: real processes, most of which misbehave, watched by the real system."""
