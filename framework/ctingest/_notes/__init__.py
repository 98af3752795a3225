"""The small records that the framework keeps in a sink's metadata store. All is blocking code."""
