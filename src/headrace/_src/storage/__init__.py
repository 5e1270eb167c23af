"""Files of bytes: tensor bundles, TFRecords, event files."""
