"""The places that can hold a store: a local folder, or S3."""
