"""The engine numbers, chains and judges each session's entries, and answers the gate."""
