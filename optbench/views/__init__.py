"""Tables, charts and reports, built from the API's answers."""
