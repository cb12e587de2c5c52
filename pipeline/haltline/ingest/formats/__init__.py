"""One file for each format that sensors and agents write. `haltline.ingest.reading` lists them."""
