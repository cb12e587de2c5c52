"""Reports. Each is a JSON document, which a template also lays out as a page.

The API's event loop is on the kill path, so ClickHouse does the counting, results are bounded, and whatever grows with
the number of sessions runs in a thread.
"""
