"""Tables, files, validation and moments."""
