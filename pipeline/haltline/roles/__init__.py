"""The three roles behind the API. Each starts at `serve` in its `main.py`."""
