"""The API's responses, as they read in a terminal."""
